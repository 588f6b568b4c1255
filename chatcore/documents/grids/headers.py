"""Tells a table's header from the titles above it and the rows below it."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from itertools import chain, groupby, pairwise

from chatcore.documents.figures import is_figure, is_year
from chatcore.documents.grids.cells import EMPTY, Row, count_filled

SAMPLE_ROWS = 50
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_DATED = re.compile(r"(?:\b(?:19|20)|\bFY ?(?:20)?)\d\d\W*$")
_TIME = re.compile(r"\d\d?:\d\d")
_MAX_LEVELS = 4


def fold(name: object) -> str:
    """Column names that differ only in case, spaces or underscores are the same."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def has_column(row: Row, wanted: str | None) -> bool:
    return wanted is not None and any(
        fold(cell.text) == fold(wanted) for cell in row if cell.text.strip()
    )


def find_header(sample: list[Row], wanted: str | None = None) -> int:
    """The first row that is no title, or a later one if only that names the wanted column."""
    rows = wide_rows(sample)
    if rows[1:] and _is_title(sample, rows[0], rows[1]):
        del rows[0]
    return choose_header(sample, rows, wanted)


def wide_rows(sample: list[Row]) -> list[int]:
    """List the rows that fill over half of the usual number of columns."""
    widths = Counter(filter(None, map(count_filled, sample)))
    usual = max(widths.items(), key=lambda pair: pair[::-1], default=(0,))[0]

    def is_wide(row: Row) -> bool:
        # A header may leave its first name out, as pandas does for the index.
        lacks_first = len(row) == usual > 1 and not row[0].text.strip()
        return 2 * (count_filled(row) + lacks_first) > usual

    return [index for index, row in enumerate(sample) if is_wide(row)]


def choose_header(sample: list[Row], rows: list[int], wanted: str | None) -> int:
    named = [index for index, row in enumerate(sample) if has_column(row, wanted)]
    return next(chain((index for index in named if index in rows), named, rows), 0)


def _is_title(sample: list[Row], index: int, following: int) -> bool:
    """A title can be as wide as its table. It is one only if the next row can be the header."""
    first, second = (
        [cell.text.strip() for cell in sample[each] if cell.own_text.strip()]
        for each in (index, following)
    )
    if any(is_figure(text) or DATE.search(text) for text in second):
        return False
    if len(first) > 1:
        is_labelled = first[0].endswith(":") and following > index + 1
        is_labelled_value = is_labelled or DATE.match(first[1])
        return len(first) == 2 and bool(is_labelled_value)
    # Over a single column, a title has more words than a name, and a name fewer than the rows.
    stands_apart = following > index + 1 or DATE.search(first[0])
    return bool(stands_apart) and " " in first[0] and _is_name(second[0], sample[following + 1 :])


def _is_name(text: str, below: list[Row]) -> bool:
    lengths = [len(cell.text.split()) for row in below for cell in row if cell.text.strip()]
    is_plain = re.fullmatch(r"[^\W\d]\w*", text) is not None
    return is_plain and bool(lengths) and (text.islower() or min(lengths) > 1)


def find_levels(sample: list[Row], top: int) -> range:
    """Widen the header at `top` to the levels that merged cells show above or below it."""

    def groups_columns(upper: int) -> bool:
        above, row = sample[upper], sample[upper + 1]
        is_title = count_filled(above) == 1 and bool(above[0].text)
        return _is_under_groups(above, row) and not (
            is_title or has_figures(above) or has_figures(row)
        )

    if top and groups_columns(top - 1):
        return range(top - 1, top + 1)
    return range(top, top + 1 + (top + 2 < len(sample) and groups_columns(top)))


def count_levels(rows: list[Row]) -> int:
    """Count the rows that the header takes, which may be none. All rows must be equally long."""
    first = rows[0]
    is_form = len(first) > 1 and first[-2].text.endswith(":") and not first[-1].text.endswith(":")
    is_form = is_form and not is_year(first[-1].text)
    if len(rows) < 2 or is_form or (first[0].text and _is_data(first, rows[1:SAMPLE_ROWS])):
        return 0
    count = 1
    while count < min(_MAX_LEVELS, len(rows) - 1) and _is_lower_level(rows, count):
        count += 1
    return count


def has_figures(row: Row) -> bool:
    return any(is_figure(cell.own_text) for cell in row[1:])


def _is_data(row: Row, below: list[Row]) -> bool:
    """Figures can name columns, as in Size, 1, 2, 3. Those rise evenly."""
    numbers = [int(cell.text) for cell in row[1:] if cell.text.isdecimal() and len(cell.text) < 9]
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) > 2 and steps == {1}:
        return False
    if all(any(_TIME.fullmatch(cell.text) for cell in each[1:]) for each in (row, below[0])):
        return True
    has_name = any(
        cell.text
        and not is_figure(cell.text)
        and not is_year(cell.text)
        and _are_figures(below, at)
        for at, cell in enumerate(row)
    )
    return (has_figures(row) or is_figure(row[0].text)) and not has_name


def _is_lower_level(rows: list[Row], count: int) -> bool:
    above, row, below = rows[count - 1], rows[count], rows[count + 1 : SAMPLE_ROWS]
    filled = [column for column, cell in enumerate(row) if column and cell.own_text]
    if not filled or has_figures(row):
        return False
    if _is_under_groups(above, row):
        return True
    upper, lower = ([it.text for it in each[1:] if it.text] for each in (above, row))
    # Under an empty corner, a label may be the first column's name, or that of the first row.
    is_incomplete = len(set(upper)) < len(upper) or all(text[0].islower() for text in lower)
    has_no_label = row[0].text in ("", above[0].text) or (is_incomplete and not above[0].text)
    has_gaps = any(not above[column].text for column in filled)
    return (has_no_label or has_gaps) and any(_are_figures(below, column) for column in filled)


def _is_under_groups(above: Row, row: Row) -> bool:
    """A lower level names the columns of merged cells, and adds nothing under the other names."""
    is_grouped = [it.is_spill or after.is_spill for it, after in pairwise([*above, EMPTY])]
    pairs = list(zip(above, row, is_grouped, strict=False))
    return any(upper.is_spill and lower.own_text for upper, lower, _ in pairs) and all(
        grouped or not upper.text or lower.text in ("", upper.text)
        for upper, lower, grouped in pairs
    )


def _are_figures(rows: list[Row], column: int) -> bool:
    texts = [row[column].own_text for row in rows if row[column].own_text]
    return 2 * sum(map(is_figure, texts)) > len(texts)


def join_levels(levels: list[Row], width: int) -> list[str]:
    """Give each column one name, such as "Revenue 2024"."""
    names: list[list[str]] = [[] for _ in range(width)]
    for row in levels:
        texts = [cell.text for cell in row]
        if not any(cell.is_spill for cell in row):
            for other in (each for each in levels if each is not row):
                texts = _spread(texts, [cell.own_text for cell in other], other is levels[-1])
        for name, text in zip(names, texts, strict=True):
            name += [text] if text and name[-1:] != [text] else []
    return [" ".join(name) for name in names]


def _spread(groups: list[str], names: list[str], is_lowest: bool) -> list[str]:
    """Without merged cells, a group's name or unit stands by only one of its columns."""
    spread, leaves = list(groups), list(filter(None, names[1:]))
    if is_lowest and len(set(leaves)) < len(leaves):
        for column in range(2, len(groups)):
            spread[column] = spread[column] or (names[column] and spread[column - 1])
        return spread
    for are_dated, run in groupby(range(1, len(names)), lambda at: bool(_DATED.search(names[at]))):
        columns = list(run)
        if are_dated and len(named := [groups[at] for at in columns if groups[at]]) == 1:
            spread[columns[0] : columns[-1] + 1] = named * len(columns)
    return spread
