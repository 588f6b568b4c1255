"""Words and lines with their boxes. The page stands upright, and y grows downwards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from chatcore.documents.figures import CURRENCY, is_figure, is_year
from chatcore.documents.grids.cells import Row

# These gaps are shares of a line's height. A space is about a quarter of it.
_COLUMN_GAP = 0.75
_GAP_BETWEEN_FIGURES = 0.45
_OPENS_FIGURE = regex.compile(rf"\(?{CURRENCY}\(?|\(")
_CLOSES_FIGURE = regex.compile(r"\)?%\)?|\)")
_LEADER = regex.compile(r"(?: ?[.\u2026\u00b7_]){4,}$")
_TYPED_RULE = regex.compile(r"[-=\u2500\u2550]{4,}")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}]")


Span = tuple[float, float]


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


class Word(NamedTuple):
    """Several words that are read as one, as in a cell, are a Word too."""

    left: float
    top: float
    right: float
    bottom: float
    text: str
    order: int = 0  # It counts the page's words in the order of reading.
    is_placed: bool = False  # The file puts it here by itself, and not after a typed space.

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2

    def scaled(self, factor: float) -> Word:
        left, top, right, bottom = (factor * each for each in self[:4])
        return Word(left, top, right, bottom, self.text, self.order)


class Line(NamedTuple):
    words: Sequence[Word]
    size: float = 0  # It is 0 on a scan, where the font is not known.
    is_bold: bool = False
    is_turned: bool = False


class FoundTable(NamedTuple):
    words: list[Word]
    columns: list[Span]
    rows: list[Row]  # These include the header.


def joined(words: Sequence[Word | Box], text: str = "") -> Word:
    lefts, tops, rights, bottoms = zip(*(each[:4] for each in words), strict=True)
    order = min((each.order for each in words if isinstance(each, Word)), default=0)
    return Word(min(lefts), min(tops), max(rights), max(bottoms), text, order)


def phrase(words: Sequence[Word]) -> Word:
    """Join the words of one row from left to right, unless their script runs the other way."""
    if len(words) == 1:
        return words[0]
    is_reversed = any(_RIGHT_TO_LEFT.search(word.text) for word in words)
    text, last = "", ""
    for word in sorted(words, key=lambda word: word.order if is_reversed else word.left):
        is_close = _OPENS_FIGURE.fullmatch(last) and not last[-1].isalpha() and is_figure(word.text)
        is_close = is_close or (_CLOSES_FIGURE.fullmatch(word.text) and text[-1:].isdigit())
        text, last = text + ("" if is_close or not text else " ") + word.text, word.text
    return joined(words, text)


def visual_rows(words: Iterable[Word]) -> list[list[Word]]:
    """Group the words that stand side by side, wherever the file has put them."""
    rows: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.y):
        first = rows[-1][0] if rows else None
        if first and word.y - first.y < 0.4 * max(first.height, word.height):
            rows[-1].append(word)
        else:
            rows.append([word])
    return [sorted(row) for row in rows]


def split_at_gaps(row: Sequence[Word]) -> list[Word]:
    """Cut a row into what may be cells. A `$` or `%` that stands apart stays with its figure."""
    groups: list[list[Word]] = []
    for word in _without_leaders(row):
        if groups and _belongs_to(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return list(map(phrase, groups))


def split_at_stops(row: Sequence[Word], stops: list[float]) -> list[Word]:
    """Cut it also where a word is placed at one of these positions, however small the gap."""
    pieces: list[list[Word]] = []
    for word in row:
        is_at_stop = word.is_placed and any(abs(word.left - stop) < 1 for stop in stops)
        is_sign = pieces and _OPENS_FIGURE.fullmatch(pieces[-1][-1].text)
        if not pieces or (is_at_stop and not (is_sign or _CLOSES_FIGURE.fullmatch(word.text))):
            pieces.append([])
        pieces[-1].append(word)
    return [part for piece in pieces for part in split_at_gaps(piece)]


def _belongs_to(group: list[Word], word: Word) -> bool:
    last = group[-1]
    gap = (word.left - last.right) / max(last.height, word.height, 1e-3)
    if last.text[-1] in "0123456789)%" and is_figure(last.text):
        if _CLOSES_FIGURE.fullmatch(word.text):
            return gap < 2 * _COLUMN_GAP
        if word.text == "$":  # It opens the next column, which can begin very near.
            return False
        if is_figure(word.text):
            return gap < _GAP_BETWEEN_FIGURES
    if gap < _COLUMN_GAP:
        return True
    is_sign = len(group) == 1 and _OPENS_FIGURE.fullmatch(last.text) and not last.text.isalpha()
    return bool(is_sign) and (is_figure(word.text) or is_year(word.text) or word.text[0] == "(")


def _without_leaders(row: Sequence[Word]) -> Iterable[Word]:
    """The dots that lead the eye to a figure would fill the gap before it."""
    for index, word in enumerate(row):
        if _TYPED_RULE.fullmatch(word.text):
            continue
        if word.text[-1] not in ".\u2026\u00b7_":
            yield word
        elif word.text == "." and any(row[at].text == "." for at in _beside(index, len(row))):
            continue
        elif text := _LEADER.sub("", word.text):
            right = word.left + (word.right - word.left) * len(text) / len(word.text)
            yield word._replace(text=text, right=right)


def _beside(index: int, count: int) -> list[int]:
    return [at for at in (index - 1, index + 1) if 0 <= at < count]
