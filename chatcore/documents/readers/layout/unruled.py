"""Tables that only their words' alignment shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from chatcore.documents.figures import is_figure, is_year
from chatcore.documents.grids.cells import EMPTY, Cell, Row
from chatcore.documents.grids.headers import count_levels
from chatcore.documents.readers.layout.words import (
    FoundTable,
    Span,
    Word,
    joined,
    phrase,
    split_at_gaps,
    split_at_stops,
    visual_rows,
)
from chatcore.documents.readers.layout.wrapping import PrintedRow, join_wrapped
from chatcore.documents.table import CAPTION

_MAX_GAP = 2.5  # Rows that are more lines apart belong to different things.
_MAX_LONE_LINES = 6
_PROSE_WORDS = 5
_MARKER = re.compile(r"\W{1,2}|o|\[(?:not )?ticked\]|[(\[]?(?:[\d.]{1,7}|[a-zA-Z]|[ivx]+)[.)\]]?")
_BULLET = re.compile(r"[\u2022\u25aa\u25cf\u25e6\uf0b7]")


class _Printed(NamedTuple):
    box: Word
    parts: list[Word]
    words: list[Word]


def unruled_tables(words: list[Word]) -> Iterator[FoundTable]:
    """The words must come from one column of the page."""
    lines = [
        _Printed(joined(row), parts, row)
        for row in visual_rows(words)
        if (parts := split_at_gaps(row))
    ]
    start = done = 0
    while start < len(lines):
        if len(lines[start].parts) < 2:
            start += 1
            continue
        end = _end_of_run(lines, start)
        first, last = _trimmed(lines, start, end)
        lines[first:last] = _with_narrow_gaps(lines[first:last])
        if columns := _columns(lines[first:last]):
            first, last = _extended(lines, columns, done, first, last)
            yield _table(lines[first:last], columns)
            done = last
        start = max(last, start + 1)


def _gap(above: _Printed, below: _Printed) -> float:
    return (below.box.top - above.box.bottom) / max(min(above.box.height, below.box.height), 1e-3)


def _end_of_run(lines: list[_Printed], start: int) -> int:
    last = start
    for index in range(start + 1, len(lines)):
        line, (first, second, *_) = lines[index], lines[last].parts
        if _gap(lines[index - 1], line) > _MAX_GAP or index - last > _MAX_LONE_LINES:
            break
        is_prose = line.parts[0].left < first.right and line.parts[0].right > second.x
        if _BULLET.match(line.parts[0].text) and not any(
            is_figure(it.text) for it in line.parts[1:]
        ):
            break
        if len(line.parts) > 1:
            if _begins_anew(lines[start:index], line):
                break
            last = index
        elif is_prose or line.box.height > 1.15 * first.height or CAPTION.match(line.parts[0].text):
            break
    return last + 1


def _begins_anew(before: list[_Printed], line: _Printed) -> bool:
    """After a gap, a line of names below lines of figures is the next table's header."""

    def has_figures(each: _Printed) -> bool:
        return any(is_figure(part.text) for part in each.parts)

    if has_figures(line):
        return False
    last = max(index for index, each in enumerate(before) if len(each.parts) > 1)
    gaps = [_gap(*pair) for pair in pairwise([*before, line])]
    return last > 1 and has_figures(before[last]) and max(gaps[last:]) > max(gaps[1:last]) + 0.5


def _trimmed(lines: list[_Printed], start: int, end: int) -> tuple[int, int]:
    """Leave out a letterhead or a footer that stands off, and has other columns."""
    if end - start < 4:
        return start, end
    usual = median(_gap(*pair) for pair in pairwise(lines[start:end]))
    widest = max(len(line.parts) for line in lines[start:end])

    def is_apart(index: int, gap: float) -> bool:
        return gap > usual + 1 and len(lines[index].parts) < widest - 1

    if is_apart(start, _gap(lines[start], lines[start + 1])):
        start += 1
    if is_apart(end - 1, _gap(lines[end - 2], lines[end - 1])):
        end -= 1
    filled = [index for index in range(start, end) if len(lines[index].parts) > 1]
    return (filled[0], filled[-1] + 1) if filled else (start, end)


def _with_narrow_gaps(lines: list[_Printed]) -> list[_Printed]:
    """In a printed sheet, a figure ends nearer to the next column's text than a space is wide."""
    starts = Counter(round(word.left) for line in lines for word in line.words if word.is_placed)
    stops = [float(x) for x, count in starts.items() if count >= max(3, 0.6 * len(lines))]
    return (
        [line._replace(parts=split_at_stops(line.words, stops)) for line in lines]
        if stops
        else lines
    )


def _overlapped(columns: list[Span], part: Word) -> list[int]:
    return [
        at for at, (left, right) in enumerate(columns) if left < part.right and part.left < right
    ]


def _columns(lines: list[_Printed]) -> list[Span]:
    """Return the columns' spans, or none if the lines are no table."""
    split = [line.parts for line in lines if len(line.parts) > 1]
    if len(split) < 2 or _is_prose(split) or _are_two_blocks(split):
        return []
    columns: list[Span] = []
    # The fullest rows say most, and later ones more than a header, whose names may span columns.
    for _, parts in sorted(enumerate(split), key=lambda it: (-len(it[1]), -it[0])):
        for part in parts:
            match _overlapped(columns, part):
                case []:
                    columns = sorted([*columns, (part.left, part.right)])
                case [at]:
                    columns[at] = min(columns[at][0], part.left), max(columns[at][1], part.right)
    columns = _without_false_columns(columns, split)
    places = [[_overlapped(columns, part) for part in parts] for parts in split]
    fitting = [
        row
        for row in places
        if all(len(each) == 1 for each in row) and len({each[0] for each in row}) > 1
    ]
    # Wide spaces in justified text fall anywhere, so each would open a column of its own.
    lone = sum(sum([at] in row for row in places) < 2 for at in range(len(columns)))
    is_small_table = len(columns) > 2 and any(is_figure(part.text) for part in split[-1][1:])
    is_enough = len(fitting) >= max(0.6 * len(split), 2 if is_small_table else 3)
    return columns if is_enough and 2 * lone <= len(columns) > 1 else []


def _is_prose(split: list[list[Word]]) -> bool:
    """A list has a marker before each line, and columns of text have sentences on both sides."""
    listed = sum(len(parts) == 2 and bool(_MARKER.fullmatch(parts[0].text)) for parts in split)
    wordy = sum(all(len(part.text.split()) >= _PROSE_WORDS for part in parts) for parts in split)
    boxed = sum(any("ticked]" in part.text for part in parts) for parts in split[:1])
    is_list = listed >= 0.8 * len(split) and _MARKER.fullmatch(split[0][0].text)
    return bool(is_list or boxed) or 2 * wordy >= len(split)


def _are_two_blocks(split: list[list[Word]]) -> bool:
    """Two addresses or signatures side by side have no figures, and each was set as a whole."""
    if any(len(parts) > 2 or any(is_figure(it.text) for it in parts) for parts in split):
        return False
    left, right = ([parts[side].order for parts in split] for side in (0, 1))
    return len(split) <= _MAX_LONE_LINES and (max(left) < min(right) or max(right) < min(left))


def _without_false_columns(columns: list[Span], split: list[list[Word]]) -> list[Span]:
    """A name on the left of its figures makes two columns of one, and so can a wide space."""
    at = 0
    while at + 1 < len(columns):
        places = [[_overlapped(columns, part) for part in parts] for parts in split]
        left, right = ({n for n, row in enumerate(places) if [it] in row} for it in (at, at + 1))
        spanning = sum(any(at in it and at + 1 in it for it in row) for row in places[1:])
        is_only_named = not left & right and min(max(left, default=0), max(right, default=0)) < 2
        # A name between two columns belongs to the one that has no other, the right one first.
        is_next_free = (
            max(right, default=0) < 2
            and at + 2 < len(columns)
            and not any([at + 2] in places[n] for n in right)
        )
        if (is_only_named and not is_next_free and len(split) > 2) or spanning > len(left & right):
            columns[at : at + 2] = [(columns[at][0], columns[at + 1][1])]
        else:
            at += 1
    return columns


def _extended(
    lines: list[_Printed], columns: list[Span], lowest: int, first: int, last: int
) -> tuple[int, int]:
    """Take in a name over several columns, and the rest of the last row's wrapped cells."""
    highest = max(lowest, first - 2)
    while first > highest and _gap(lines[first - 1], lines[first]) < 1:
        line = lines[first - 1]
        is_title = line.box.height > 1.15 * lines[last - 1].box.height
        if is_title or line.box.left < columns[0][1] or CAPTION.match(line.parts[0].text):
            break
        first -= 1
    while last < len(lines) and len(lines[last].parts) == 1:
        (part,), gap = lines[last].parts, _gap(lines[last - 1], lines[last])
        places = _overlapped(columns, part)
        if gap > 0.5 or len(places) != 1 or not (places[0] or part.text[0].islower()):
            break
        last += 1
    return first, last


def _table(lines: list[_Printed], columns: list[Span]) -> FoundTable:
    rows = [_cells(line.parts, columns) for line in lines]
    for index in range(min(3, len(rows) - 2)):
        if any(is_figure(part.text) for part in (*lines[index].parts, *lines[index + 1].parts)):
            break
        if _names_groups(lines[index].parts, rows[index + 1], columns):
            rows[index] = _group_cells(lines[index].parts, columns)
    levels = count_levels(rows)
    body = [PrintedRow(row, it.box.top, it.box.bottom) for row, it in zip(rows, lines, strict=True)]
    words = [word for line in lines for word in line.words]
    return FoundTable(words, columns, rows[:levels] + join_wrapped(body[levels:]))


def _cells(parts: list[Word], columns: list[Span]) -> Row:
    contents: list[list[Word]] = [[] for _ in columns]
    for part in parts:
        distances = [max(left - part.right, part.left - right) for left, right in columns]
        # A long label runs on to the right, and a long figure to the left.
        places = _overlapped(columns, part) or [distances.index(min(distances))]
        contents[places[-1] if is_figure(part.text) else places[0]].append(part)
    return [Cell(phrase(each).text) if each else EMPTY for each in contents]


def _names_groups(parts: list[Word], below: Row, columns: list[Span]) -> bool:
    """Tell names over several columns from the first lines of wrapped ones."""
    upper = [part for part in parts if part.left >= columns[0][1]]
    leaves = [cell.text for cell in below[1:] if cell.text]
    are_alike = len(set(leaves)) < len(leaves) or all(map(is_year, leaves))
    is_between = any(len(_overlapped(columns, part)) != 1 for part in upper)
    return 0 < len(upper) < len(leaves) and (is_between or are_alike)


def _group_cells(parts: list[Word], columns: list[Span]) -> Row:
    """A name is centred over its columns, or begins with the first of them."""
    upper = [part for part in parts if part.left >= columns[0][1]]
    row = _cells([part for part in parts if part not in upper], columns)
    starts = [
        next((at for at, it in enumerate(columns) if abs(it[0] - part.left) < 2), 0)
        for part in upper
    ]
    if all(starts) and starts[0] == 1:
        spans = list(pairwise([*starts, len(columns)]))
    else:
        spans, lowest = [], 1
        for index, part in enumerate(upper):
            limit = upper[index + 1].left if upper[index + 1 :] else float("inf")
            highest = max(lowest + 1, sum((left + right) / 2 < limit for left, right in columns))
            spans.append(_centred_under(part, columns, lowest, min(highest, len(columns))))
            lowest = spans[-1][1]
    for part, (start, end) in zip(upper, spans, strict=True):
        for at in range(start, end):
            row[at] = Cell(part.text, is_spill=at > start)
        if start == end:
            row[-1] = Cell(f"{row[-1].text} {part.text}".strip())
    return row


def _centred_under(part: Word, columns: list[Span], lowest: int, highest: int) -> tuple[int, int]:
    """Take the most columns whose middle is near the name's."""

    def merit(span: tuple[int, int]) -> float:
        (left, _), (_, right) = columns[span[0]], columns[span[1] - 1]
        # Skipping a column costs more, since the next name's group mostly begins where one ends.
        weight = 1 if span[0] == lowest else 2
        return (right - left) / 3 - weight * abs((left + right) / 2 - part.x)

    spans = [(a, b) for a in range(lowest, highest) for b in range(a + 1, highest + 1)]
    return max(spans, key=merit, default=(lowest, lowest))
