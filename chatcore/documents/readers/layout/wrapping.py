"""Puts together the printed lines of a table's row, where no rule says which belong to it."""

from __future__ import annotations

import re
from itertools import pairwise, zip_longest
from typing import NamedTuple

from chatcore.documents.figures import is_figure
from chatcore.documents.grids.cells import EMPTY, Cell, Row
from chatcore.documents.grids.headers import has_figures

# Lines inside a cell are closer than rows are by at least this share of their height.
_CLOSER = 0.15
_OPEN_END = re.compile(r"(?:[,(/&-]| (?:and|or|of|for|to|in|the|from|on|by|with))$")


class PrintedRow(NamedTuple):
    cells: Row
    top: float
    bottom: float


def join_wrapped(printed: list[PrintedRow]) -> list[Row]:
    gaps = [below.top - above.bottom for above, below in pairwise(printed)]
    pairs = [(above.cells, below.cells) for above, below in pairwise(printed)]
    certain = sorted(gap for gap, pair in zip(gaps, pairs, strict=True) if _clash(*pair))
    usual = certain[len(certain) // 4] if certain else max(gaps, default=0)
    rows: list[Row] = []
    for index, (cells, top, bottom) in enumerate(printed):
        slack = _CLOSER * (bottom - top)
        gap = gaps[index - 1] if index else 0
        is_nearer_next = index < len(gaps) and gaps[index] < gap - slack
        if rows and not _clash(rows[-1], cells) and not is_nearer_next:
            is_close = gap < usual - slack and not _are_both_whole(rows[-1], cells)
            if is_close or (gap < usual + 3 * slack and _goes_on(rows[-1], cells)):
                rows[-1] = [
                    Cell(join_lines([above.own_text, below.own_text]))
                    for above, below in zip_longest(rows[-1], cells, fillvalue=EMPTY)
                ]
                continue
        rows.append(cells)
    return rows


def join_lines(lines: list[str]) -> str:
    """A hyphen at a line's end is marked, to be mended with the rest of the text."""
    return re.sub(r"(?<=\w)[-\ufffe]\n(?=\w)", "\ufffe", "\n".join(filter(None, lines))).replace(
        "\n", " "
    )


def _clash(above: Row, below: Row) -> bool:
    """No cell holds two figures, so such lines are two rows."""
    pairs = zip(above, below, strict=False)
    return any(_is_value(upper.text) and _is_value(lower.text) for upper, lower in pairs)


def _is_value(text: str) -> bool:
    return is_figure(text) or re.fullmatch(r"\d[\d./:-]+\d", text) is not None


def _are_both_whole(above: Row, below: Row) -> bool:
    is_full = all(cell.text for cell in (*above, *below))
    return is_full and not any(cell.text[0].islower() for cell in below)


def _goes_on(above: Row, below: Row) -> bool:
    label, next_label = above[0].text, below[0].text
    if not next_label:
        return not (has_figures(below) and has_figures(above))
    has_only_label, next_has_only_label = (
        not any(cell.own_text for cell in row[1:]) for row in (above, below)
    )
    is_unfinished = _OPEN_END.search(label) or (next_label[0].islower() and label[:1].isupper())
    is_partial = has_only_label or next_has_only_label or not all(cell.text for cell in below)
    return bool(is_unfinished) and is_partial and not label.endswith(":")
