"""Text from pictures, where the extra `ocr` is installed."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import count, zip_longest
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from chatcore.documents.readers.layout.words import Line, Word, visual_rows

if TYPE_CHECKING:
    from PIL.Image import Image

ADVICE = (
    "Scanned text needs the extra chatcore[ocr]: "
    "in Chatcore's folder, run .venv/bin/pip install -e '.[ocr]'"
)
CAUTION = "by OCR, which can make mistakes."
SCRIPTS = (
    "OCR reads Latin, Chinese and Japanese print. It cannot read Cyrillic, Greek, Arabic, Hebrew, "
    "Korean, Thai or Indic scripts, handwriting, or a blurred picture."
)
LONGEST_SIDE = 2000  # Pixels; the detector scales anything larger down.
_LEAST_SCORE = 0.5
_SURE_SCORE = 0.95
# A line of print has about two letters for each square of its height. The recogniser passes
# over letters that it does not know, and stays sure of the digits and stops between them.
_LEAST_LETTERS_A_SQUARE = 0.9
_SHORT_SQUARES = 3
_SAMPLE_LINES = 4
_MARGIN = 0.15  # The detector pads a line by this share of its height on each side.
Corners = list[tuple[float, float]]  # They go clockwise from the top left.


class Scan(NamedTuple):
    lines: list[Line]
    height: float
    has_illegible_lines: bool = False


class _Piece(NamedTuple):
    corners: Corners
    text: str
    score: float

    @property
    def squares(self) -> float:
        width, height = _size(self.corners)
        return width / height

    @property
    def is_legible(self) -> bool:
        marks = "".join(self.text.split())
        letters = sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in marks)
        # It knows the Greek letters of formulas, but not the accented ones of Greek words.
        greek = sum("\u0370" <= each <= "\u03ff" for each in marks)
        is_dense = letters >= _LEAST_LETTERS_A_SQUARE * self.squares
        is_whole = is_dense or (self.squares < _SHORT_SQUARES and any(map(str.isalnum, marks)))
        return self.score >= _LEAST_SCORE and is_whole and 2 * greek <= max(len(marks), 6)


def is_installed() -> bool:
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


def recognise(image: Image) -> Scan:
    """Read a page that may lie any way up. One that is mostly illegible gives no line."""
    image = image.convert("RGB")
    boxes = _detect(image)
    if turns := _count_turns(image, boxes):
        boxes = _detect(image := image.rotate(90 * turns, expand=True))
    pieces = _read(image, boxes)
    legible = [piece for piece in pieces if piece.is_legible]
    lost = [it.squares for it in pieces if not it.is_legible and it.squares >= _SHORT_SQUARES]
    if sum(lost) > sum(piece.squares for piece in legible):
        return Scan([], image.height, has_illegible_lines=True)
    order = count()
    lines = [
        Line([word._replace(order=next(order)) for word in _with_signs_in_place(row)])
        for column in _columns(list(_levelled(legible)))
        for row in visual_rows(column)
    ]
    return Scan(lines, image.height, bool(lost))


def _detect(image: Image) -> list[Corners]:
    boxes = getattr(_engine()(image, use_cls=False, use_rec=False), "boxes", None)
    return [] if boxes is None else [list(map(tuple, box.tolist())) for box in boxes]


def _size(corners: Corners) -> tuple[float, float]:
    return max(math.dist(*corners[:2]), 1), max(math.dist(*corners[1:3]), 1)


def _count_turns(image: Image, boxes: list[Corners]) -> int:
    """Return the anticlockwise quarter turns after which the longest lines read best."""
    lengths = [width - height for width, height in map(_size, boxes)]
    first = int(sum(lengths) < 0 and any(h > 2 * w for w, h in map(_size, boxes)))
    longest = sorted(boxes, key=lambda box: _size(box)[first])[-_SAMPLE_LINES:]

    def merit(turns: int) -> float:
        pieces = _read(image, [box[turns:] + box[:turns] for box in longest])
        return sum(piece.score * piece.is_legible for piece in pieces) / max(len(pieces), 1)

    if (as_it_is := merit(first)) >= _SURE_SCORE:
        return first
    return first + 2 if merit(first + 2) > as_it_is else first


def _read(image: Image, boxes: list[Corners]) -> list[_Piece]:
    import numpy as np
    from PIL.Image import Resampling, Transform

    def cut_out(box: Corners) -> np.ndarray:
        width, height = map(round, _size(box))
        quad = [each for index in (0, 3, 2, 1) for each in box[index]]
        line = image.transform((width, height), Transform.QUAD, quad, Resampling.BICUBIC)
        return np.asarray(line)[:, :, ::-1]  # The models take blue first.

    if not boxes:
        return []
    found = _engine().recognize_txt(list(map(cut_out, boxes)))
    return list(map(_Piece, boxes, found.txts, found.scores))


def _levelled(pieces: list[_Piece]) -> Iterator[Word]:
    """Undo the page's skew, or the cells of one row would seem to lie on different lines."""
    # The boxes of short words are level whatever the page is, so the longest lines decide.
    longest = max((piece.squares for piece in pieces), default=0)
    tops = [
        piece.corners[:2] for piece in pieces if piece.squares > max(longest / 2, _SHORT_SQUARES)
    ]
    slope = median([(b[1] - a[1]) / max(b[0] - a[0], 1) for a, b in tops] or [0])
    for piece in pieces:
        x, y = (sum(each) / 4 for each in zip(*piece.corners, strict=True))
        x, y = x + slope * y, y - slope * x
        width, height = _size(piece.corners)
        across, down = width / 2 - _MARGIN * height, height * (0.5 - _MARGIN)
        yield Word(x - across, y - down, x + across, y + down, piece.text.strip())


def _with_signs_in_place(row: list[Word]) -> list[Word]:
    """The next column's `$` is read with the figure before it, and a lone dash as a Chinese one."""
    words, sign = [], ""
    for word, following in zip_longest(row, row[1:]):
        text, sign = sign + word.text, ""
        if all(each.text.isascii() or each.text.strip("$ ") == "\u4e00" for each in row):
            text = text.replace("\u4e00", "\u2014")
        if following and text[1:].endswith("$") and re.match(r"[\d(\u4e00]", following.text):
            text, sign = text[:-1].rstrip(), "$"
        words.append(word._replace(text=text))
    return words


def _columns(words: list[Word]) -> list[list[Word]]:
    """Make two columns between page-wide lines, if most are long lines that keep to one half."""
    left = min((word.left for word in words), default=0)
    right = max((word.right for word in words), default=0)
    middle, width = (left + right) / 2, right - left
    halves = [w for w in words if not w.left < middle < w.right and w.right - w.left > width / 3]
    if len(halves) < max(6, len(words) / 2):
        return [words]
    columns: list[list[Word]] = [[], []]
    for word in sorted(words, key=lambda word: word.top):
        if word.left < middle < word.right:
            columns += [[word], [], []]
        else:
            columns[-2 if word.right <= middle else -1].append(word)
    return columns


@cache
def _engine() -> Any:  # noqa: ANN401 (from an extra that may be absent)
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})
