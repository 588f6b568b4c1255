"""A PDF page's words, with where they stand once the page is turned so that they are upright."""

from __future__ import annotations

import ctypes
import math
import re
from collections import Counter
from functools import partial
from itertools import pairwise

import pypdfium2
import pypdfium2.raw as pdfium

from chatcore.documents.readers.blocks import BOX_SYMBOLS, WINGDINGS_BOXES
from chatcore.documents.readers.layout.words import Box, Line, Word

_LINE = re.compile(r"[^\r\n\ufffe]+\ufffe?")
_WORD = re.compile(rf"[{BOX_SYMBOLS}]|[^\s\0{BOX_SYMBOLS}]+")
_ALEF_LAM = re.compile("[\u0622\u0623\u0625\u0627]\u0644")
# Fonts of symbols have no Unicode, so their marks come as single letters or private characters.
_MAYBE_SYMBOL = re.compile(
    r"(?<!\S)[3478noqx\xa8\xfd\xfe\u25a1\u274f-\u2752](?!\S)|[\uf020-\uf0ff]"
)
_DINGBATS = {"3": "\u2713", "4": "\u2714", "7": "\u2717", "8": "\u2718", "n": "\u25a0"}
_BOLD_NAME = re.compile(rb"bold|black|heavy|demi|-medi(?!um)|cm(?:ss)?bx|sfbx", re.IGNORECASE)
_HEIGHT = 1.1  # A word is at least this many times as tall as its font's size.
_BOLD_WEIGHT = 700


def characters(text: pypdfium2.PdfTextPage) -> str:
    """Return one character for each of PDFium's indexes. U+FFFE is a hyphen that ends a line."""
    codes = map(partial(pdfium.FPDFText_GetUnicode, text.raw), range(text.count_chars()))
    found = "".join(chr(min(code, 0x10FFFF)) for code in codes).replace("\x02", "\ufffe")

    def in_order(pair: re.Match[str]) -> str:
        # PDFium reverses a right-to-left line by characters, and so also the two of one ligature.
        is_ligature = text.get_charbox(pair.start()) == text.get_charbox(pair.start() + 1)
        return pair[0][::-1] if is_ligature else pair[0]

    def symbol(mark: re.Match[str]) -> str:
        font = _font_name(text, mark.start()).lower()
        if b"wingdings" in font and not re.search(rb"wingdings.?[23]", font):
            code = ord(mark[0]) & 0xFF
            return WINGDINGS_BOXES.get(code, "\u2713" if code == 0xFC else mark[0])
        if mark[0] in "\u25a1\u274f\u2750\u2751\u2752" or (b"dingbats" in font and mark[0] in "oq"):
            return "\u2610"
        return _DINGBATS.get(mark[0], mark[0]) if b"dingbats" in font else mark[0]

    return _MAYBE_SYMBOL.sub(symbol, _ALEF_LAM.sub(in_order, found))


class PageText:
    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._text = page.get_textpage()
        self._characters = characters(self._text)
        spans = (found.span() for found in _LINE.finditer(self._characters))
        self._lines = [
            words for it in spans if (words := list(_WORD.finditer(self._characters, *it)))
        ]
        turns: Counter[int] = Counter()
        for words in self._lines:
            turns[self._turns_at(words[0].start())] += len(words)
        self._turns = turns.most_common(1)[0][0] if turns else 0
        self._origin = 0.0
        whole = self.upright(*page.get_bbox())
        self._origin, self.height = whole.top, whole.bottom - whole.top

    def upright(self, left: float, bottom: float, right: float, top: float) -> Box:
        """Turn a box in PDF's coordinates, in which y grows upwards."""
        for _ in range(self._turns):
            left, bottom, right, top = bottom, -right, top, -left
        return Box(left, -top - self._origin, right, -bottom - self._origin)

    def lines(self) -> list[Line]:
        lines, order = [], 0
        for found in self._lines:
            ends = (found[0].start(), found[-1].start())
            size = round(min(map(self._size_at, ends)), 1)
            words = [self._word(each, order + index, size) for index, each in enumerate(found)]
            order += len(words)
            is_turned = self._turns_at(ends[0]) != self._turns
            is_bold = all(map(self._is_bold, ends))
            parts = [words] if is_turned else _printed_lines(words)
            lines += [Line(part, size, is_bold, is_turned) for part in parts]
        return lines

    def _word(self, found: re.Match[str], order: int, size: float) -> Word:
        first, last = pdfium.FS_RECTF(), pdfium.FS_RECTF()
        pdfium.FPDFText_GetLooseCharBox(self._text.raw, found.start(), first)
        pdfium.FPDFText_GetLooseCharBox(self._text.raw, found.end() - 1, last)
        box = self.upright(
            min(first.left, last.left),
            min(first.bottom, last.bottom),
            max(first.right, last.right),
            max(first.top, last.top),
        )
        # Gaps are measured in heights, and some fonts, such as Courier, state too small a one.
        if size / 2 < box.bottom - box.top < _HEIGHT * size:
            box = box._replace(top=box.bottom - _HEIGHT * size)
        return Word(*box, found[0], order, self._begins_run(found.start()))

    def _begins_run(self, index: int) -> bool:
        """Tell a word that was placed by itself from one that follows a typed space."""
        if index < 2 or pdfium.FPDFText_IsGenerated(self._text.raw, index - 1) != 1:
            return False
        runs = (pdfium.FPDFText_GetTextObject(self._text.raw, at) for at in (index - 2, index))
        return len({ctypes.cast(run, ctypes.c_void_p).value for run in runs}) > 1

    def _matrix_at(self, index: int) -> pdfium.FS_MATRIX:
        pdfium.FPDFText_GetMatrix(self._text.raw, index, matrix := pdfium.FS_MATRIX())
        return matrix

    def _turns_at(self, index: int) -> int:
        """Count the quarter turns by which the character is set anticlockwise."""
        matrix = self._matrix_at(index)
        return round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4

    def _size_at(self, index: int) -> float:
        matrix = self._matrix_at(index)
        return pdfium.FPDFText_GetFontSize(self._text.raw, index) * math.hypot(matrix.c, matrix.d)

    def _is_bold(self, index: int) -> bool:
        is_heavy = pdfium.FPDFText_GetFontWeight(self._text.raw, index) >= _BOLD_WEIGHT
        return is_heavy or _BOLD_NAME.search(_font_name(self._text, index)) is not None


def _printed_lines(words: list[Word]) -> list[list[Word]]:
    """PDFium sometimes sees no line break, as before a bullet."""
    lines = [words[:1]]
    for before, word in pairwise(words):
        if word.left < before.left and word.y > before.bottom and word.top > before.y:
            lines.append([])
        lines[-1].append(word)
    return lines


def _font_name(text: pypdfium2.PdfTextPage, index: int) -> bytes:
    name = ctypes.create_string_buffer(128)
    pdfium.FPDFText_GetFontInfo(text.raw, index, name, len(name), None)
    return name.value
