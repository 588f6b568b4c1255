"""Sets a page's paragraphs and columns apart, so that what stands side by side is no table."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise

from chatcore.documents.readers.layout.words import Line, Word, joined, split_at_gaps, visual_rows

_LEAST_LINES = 4
_LEAST_WORDS = 5
# These are shares of the text's width.
_NARROWEST_COLUMN, _WIDEST_COLUMN, _EDGE = 0.28, 0.55, 0.05


def flows(lines: list[Line]) -> list[list[Word]]:
    """Return the words that may be in tables: those of each column, and those that span columns."""
    lines = [line for line in lines if line.words and not line.is_turned]
    if not lines:
        return []
    boxes = [joined(line.words) for line in lines]
    if not (gutter := _find_gutter(lines, boxes)):
        return [[word for line in lines for word in _unless_justified(line)]]
    sides: dict[bool | None, list[Word]] = {}
    for row in visual_rows(box._replace(order=index) for index, box in enumerate(boxes)):
        is_wide = any(box.left < gutter - 1 and box.right > gutter + 1 for box in row)
        for box in row:
            side = sides.setdefault(None if is_wide else box.x < gutter, [])
            side.extend(_unless_justified(lines[box.order]))
    return list(sides.values())


def _unless_justified(line: Line) -> list[Word]:
    """Leave out a sentence whose spaces were all widened alike, since they would seem columns."""
    words = sorted(line.words)
    gaps = [after.left - before.right for before, after in pairwise(words)]
    is_even = len(words) >= _LEAST_WORDS and max(gaps) - min(gaps) < 0.15 * words[0].height
    is_wide = is_even and gaps[0] > 0.6 * words[0].height
    return [] if is_wide and 2 * sum(it.text.islower() for it in words) > len(words) else words


def _find_gutter(lines: list[Line], boxes: list[Word]) -> float | None:
    page = joined(boxes)
    width = page.right - page.left
    votes: dict[bool, list[Word]] = {True: [], False: []}
    for paragraph in _paragraphs(lines, boxes):
        box = joined(paragraph)
        is_left = box.left - page.left < _EDGE * width
        is_column = _NARROWEST_COLUMN < (box.right - box.left) / width < _WIDEST_COLUMN
        if is_column and (is_left or page.right - box.right < _EDGE * width):
            votes[is_left] += paragraph
    if not any(votes.values()):
        return None
    if len(votes[True]) >= len(votes[False]):
        return max(box.right for box in votes[True]) + 2
    return min(box.left for box in votes[False]) - 2


def _paragraphs(lines: list[Line], boxes: list[Word]) -> Iterator[list[Word]]:
    """Find the runs of long lines that were set one under the other."""

    def goes_on(index: int) -> bool:
        line, box, below = lines[index], boxes[index], boxes[index + 1]
        is_long = len(line.words) >= _LEAST_WORDS or sum(len(it.text) for it in line.words) > 25
        is_under = 0 < below.y - box.y < 2 * box.height
        is_flush = abs(below.left - box.left) < 2 * box.height
        is_unbroken = is_long and len(split_at_gaps(_unless_justified(line))) < 2
        return is_unbroken and is_under and is_flush

    for is_prose, run in groupby(range(len(lines) - 1), goes_on):
        paragraph = [boxes[index] for index in run]
        widest = max(box.right - box.left for box in paragraph)
        num_full = sum(box.right - box.left > 0.8 * widest for box in paragraph)
        if is_prose and num_full >= _LEAST_LINES:
            yield paragraph
