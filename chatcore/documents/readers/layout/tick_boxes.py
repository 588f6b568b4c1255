"""Says of each drawn box beside a label whether it is ticked."""

from __future__ import annotations

from chatcore.documents.readers.blocks import tick_box
from chatcore.documents.readers.layout.words import Box, Line, Word

_TICKS = {*"xX\u00d7\u2713\u2714\u2715\u2716\u2717\u2718\u25a0\u25cf\u2022"}
_MAX_SQUARES = 500
_LABEL_DISTANCE = 2  # A label begins within this many of its box's sides.


def with_tick_boxes(lines: list[Line], squares: list[Box], marks: list[Box]) -> list[Line]:
    """Put each box into the line of its label, as a word, and take out the letter that ticks it."""
    if not 0 < len(squares) <= _MAX_SQUARES:
        return lines
    words = [list(line.words) for line in lines]
    for square in dict.fromkeys(squares):
        inside = [(line, word) for line in words for word in line if _is_inside(word, square)]
        # A box that holds a digit, or touches the next, is one of a row for writing in.
        if any(word.text not in _TICKS for _, word in inside) or _has_neighbour(square, squares):
            continue
        beside = [
            (distance, index, position)
            for index, line in enumerate(words)
            for position, word in enumerate(line)
            if (distance := _distance(square, word)) is not None
        ]
        if not beside:
            continue
        _, index, position = min(beside)
        label = words[index][position]
        text = tick_box(bool(inside) or any(_is_inside(mark, square) for mark in marks))
        box = label._replace(left=square.left, right=square.right, text=text)
        words[index].insert(position + (label.left < square.left), box)
        for line, word in inside:
            line.remove(word)
    return [line._replace(words=each) for line, each in zip(lines, words, strict=True) if each]


def without_empty_boxes(lines: list[Line]) -> list[Line]:
    def others(line: Line) -> list[Word]:
        words = (
            it._replace(text=it.text.replace(tick_box(False), "").strip()) for it in line.words
        )
        return [word for word in words if word.text]

    return [line._replace(words=words) for line in lines if (words := others(line))]


def _is_inside(thing: Word | Box, square: Box) -> bool:
    x, y = (thing.left + thing.right) / 2, (thing.top + thing.bottom) / 2
    return square.left < x < square.right and square.top < y < square.bottom


def _has_neighbour(square: Box, squares: list[Box]) -> bool:
    return any(
        abs(other.top - square.top) < 1
        and min(abs(other.left - square.right), abs(square.left - other.right)) < 1.5
        for other in squares
    )


def _distance(square: Box, word: Word) -> tuple[bool, float] | None:
    """A near label on the right comes first. Any other word on its line will do after that."""
    if not square.top - 1 < word.y < square.bottom + 1 or _is_inside(word, square):
        return None
    gap = max(word.left - square.right, square.left - word.right)
    is_next = word.left > square.left and gap < _LABEL_DISTANCE * (square.right - square.left)
    return not is_next, gap
