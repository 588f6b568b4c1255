"""Filters, groups and measures every row of a table, and writes the result with its working."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatcore.qa.markup import literal, table_head, table_row
from chatcore.qa.numbers import format_amount, format_number
from chatcore.qa.tables.columns import Column, Columns, Floats
from chatcore.qa.tables.conditions import Condition
from chatcore.text import counted

Rows = NDArray[np.intp]
SHOWS = ("highest", "lowest", "difference", "percent change", "share of all")
MAX_LISTED_ROWS = 50
_MAX_SOURCE_ROWS = 5
_MAX_LISTED_COLUMNS = 10
_COMPARING = ("difference", "percent change")
_EXTREMES = ("highest", "lowest", "earliest", "latest")
_REDUCTIONS: dict[str, Callable[[Floats], float]] = {
    "sum of": math.fsum,
    "mean of": lambda values: math.fsum(values) / len(values),
    "median of": lambda values: float(np.median(values)),
    **dict.fromkeys(("highest", "latest"), np.max),
    **dict.fromkeys(("lowest", "earliest"), np.min),
}


class Measure(NamedTuple):
    operation: str
    columns: tuple[Column, ...] = ()  # Two are multiplied.

    @property
    def label(self) -> str:
        return f"{self.operation} {' times '.join(each.name for each in self.columns)}".strip()

    def values(self, rows: Rows) -> Floats:
        return np.prod([each.values[rows] for each in self.columns], axis=0)

    def of(self, rows: Rows) -> float:
        """It is NaN where no row has a value."""
        if self.operation not in _REDUCTIONS:
            return len(set(self.columns[0].keys[rows]) - {""}) if self.columns else len(rows)
        values = self.values(rows)
        values = values[np.isfinite(values)]
        return float(_REDUCTIONS[self.operation](values)) if len(values) else math.nan

    def format(self, value: float) -> str:
        if math.isnan(value):
            return "no value"
        if self.operation in ("earliest", "latest"):
            return _format_date(value)
        is_percent = [each.is_percent for each in self._measured] == [True]
        return self.format_amount(value) + "%" * is_percent

    def format_amount(self, value: float) -> str:
        return format_amount(value, [each for it in self._measured for each in it.currencies])

    @property
    def _measured(self) -> tuple[Column, ...]:
        """A count has no unit, whatever it counts."""
        return self.columns if self.operation in _REDUCTIONS else ()


class Grouping(NamedTuple):
    column: Column
    period: str = ""  # A date's is "year" or "month".

    @property
    def label(self) -> str:
        return f"{self.period} of {self.column.name}" if self.period else self.column.name

    @property
    def repeats(self) -> bool:
        """Where each row has a value of its own, there is nothing to group."""
        return bool(self.period) or len(self.column.distinct) < len(self.column.cells)

    def split(self, rows: Rows) -> dict[str, Rows]:
        keys = self.column.keys[rows]
        if self.column.kind == "date":
            length = {"year": 4, "month": 7, "": 10}[self.period]
            keys = np.array([_format_date(each)[:length] for each in self.column.values[rows]])
        groups = defaultdict(list)
        for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
            groups[key or "(empty)"].append(row)
        return {key: np.array(each) for key, each in groups.items()}


class Selection(NamedTuple):
    measure: Measure
    conditions: Sequence[Condition] = ()
    grouping: Grouping | None = None
    show: str = ""
    top: int = 1  # So many rows are listed for an extreme.


class Result(NamedTuple):
    text: str
    rows: list[int]  # These are the first of the rows that it rests on.
    is_sure: bool
    # A comparison or a share was asked for, but there were not two things to set side by side.
    is_beside_the_point: bool


def evaluate(columns: Columns, selection: Selection) -> Result:
    measure, conditions, grouping, show, top = selection
    records, rows = np.flatnonzero(columns.is_record), _matching(columns, conditions)
    if not len(rows):
        text = "**0**: no row matches." if measure.operation == "count" else "No row matches."
    elif show in _COMPARING and (pair := _pair(conditions)):
        text = _compare(measure, {it.shown: rows[it.holds()[rows]] for it in pair}, show)
    elif grouping and measure.operation != "list" and not (show == "share of all" and conditions):
        text, rows_shown = _by_group(measure, grouping, rows, show)
        return _with_working(columns, selection, text, rows, rows_shown)
    elif (
        show == "share of all"
        and (whole := measure.of(records))
        and not math.isnan(part := measure.of(rows))
    ):
        working = f"{measure.format(part)} of {measure.format(whole)}"
        text = f"**{format_number(100 * part / whole)}%**: {working}, by the {_name(measure)}."
    elif measure.operation == "list":
        text = f"**{counted(len(rows), 'row')}**\n\n{_list(columns, rows)}"
    else:
        value = measure.of(rows)
        is_one_cell = len(rows) == len(measure.columns) == 1 and measure.operation in _REDUCTIONS
        subject = (
            f"{literal(measure.columns[0].name)}:" if is_one_cell else f"The {_name(measure)} is"
        )
        text = f"{subject} **{measure.format(value)}**."
        if measure.operation in _EXTREMES and math.isfinite(value):
            distances = np.abs(measure.values(rows) - value)
            count = max(min(top, np.isfinite(distances).sum()), (distances == 0).sum())
            extreme = rows[np.argsort(distances, kind="stable")[:count]]
            text += f"\n\n{_list(columns, extreme)}"
            return _with_working(columns, selection, text, rows, extreme)
    return _with_working(columns, selection, text, rows, rows)


def _pair(conditions: Sequence[Condition]) -> list[Condition]:
    """Find two alternatives in one column. The earlier period comes first, as the base of a change."""
    pairs = (each for each in _clauses(conditions) if len(each) == 2)
    return sorted(next(pairs, []), key=lambda each: each.low)


def _matching(columns: Columns, conditions: Sequence[Condition]) -> Rows:
    matches = columns.is_record.copy()
    for clause in _clauses(conditions):
        matches &= np.any([each.holds() for each in clause], axis=0)
    return np.flatnonzero(matches)


def _clauses(conditions: Sequence[Condition]) -> list[list[Condition]]:
    """A row must meet one condition of each clause."""
    clauses: dict[object, list[Condition]] = defaultdict(list)
    for each in conditions:
        clauses[each.column if each.is_alternative else each.label].append(each)
    return list(clauses.values())


def _by_group(measure: Measure, grouping: Grouping, rows: Rows, show: str) -> tuple[str, Rows]:
    groups = grouping.split(rows)
    if show in _COMPARING and len(groups) == 2:
        return _compare(measure, dict(sorted(groups.items())), show), rows
    values = {key: measure.of(each) for key, each in groups.items()}
    sign = 1 if show == "lowest" else -1
    keys = sorted(values, key=lambda key: (math.isnan(values[key]), sign * values[key]))
    headline = f"The {_name(measure)}, for each {literal(grouping.label)}:"
    if show in ("highest", "lowest"):
        best = [key for key in keys if values[key] == values[keys[0]]] or keys[:1]
        names = ", ".join(map(literal, best[:_MAX_SOURCE_ROWS]))
        names += f" and {len(best) - _MAX_SOURCE_ROWS:,} more" * (len(best) > _MAX_SOURCE_ROWS)
        headline = f"**{names}**, with {measure.format(values[keys[0]])}. {headline}"
    elif grouping.column.kind == "date":
        keys.sort()
    whole = measure.of(rows) if show == "share of all" else 0
    lines = [table_head([grouping.label, measure.label, *["share"] * bool(whole)])]
    for key in keys[:MAX_LISTED_ROWS]:
        cells = [key, measure.format(value := values[key])]
        if whole:
            cells.append("" if math.isnan(value) else f"{format_number(100 * value / whole)}%")
        lines.append(table_row(cells))
    return f"{headline}\n\n" + "\n".join(lines) + _more(len(keys), "group"), groups[keys[0]]


def _compare(measure: Measure, groups: dict[str, Rows], show: str) -> str:
    (first, old), (second, new) = ((literal(key), measure.of(each)) for key, each in groups.items())
    both = f"The {_name(measure)} is {measure.format(old)} for {first}, and {measure.format(new)} for {second}."
    if math.isnan(old + new):
        return both
    if show == "percent change" and old:
        return (
            f"**{format_number(100 * (new - old) / abs(old))}%** from {first} to {second}. {both}"
        )
    return f"**{measure.format_amount(abs(new - old))}** more for {first if old > new else second}. {both}"


def _list(columns: Columns, rows: Rows) -> str:
    shown = columns.all[:_MAX_LISTED_COLUMNS]
    lines = [table_row(each.cells[row] for each in shown) for row in rows[:MAX_LISTED_ROWS]]
    return "\n".join([table_head([each.name for each in shown]), *lines]) + _more(len(rows), "row")


def _with_working(
    columns: Columns, selection: Selection, text: str, rows: Rows, shown: Rows
) -> Result:
    measure, conditions, grouping, show, _ = selection
    num_records = int(columns.is_record.sum())
    where = " and ".join(
        " or ".join(literal(each.label) for each in clause) for clause in _clauses(conditions)
    )
    share = f"the {len(rows):,} of {counted(num_records, 'row')} where {where}"
    notes = [f"Computed over {share if where else 'all ' + counted(num_records, 'row')}."]
    if num_left := len(columns.is_record) - num_records:
        notes.append(f"Left out: {counted(num_left, 'total or empty row')}.")
    if measure.operation in _REDUCTIONS and (num_blank := np.isnan(measure.values(rows)).sum()):
        notes.append(f"Left out: {counted(int(num_blank), 'row')} with no readable value.")
    used = [*measure.columns, *(each.column for each in (*conditions, grouping) if each)]
    doubts = [
        f"The dates in {literal(each.name)} were read day first, but could be month first."
        for each in dict.fromkeys(used)
        if each.kind == "date" and each.is_day_first is None
    ]
    if measure.operation in _REDUCTIONS and any(len(it.currencies) > 1 for it in measure.columns):
        doubts.append("The amounts are in several currencies, and were not converted.")
    if show == "share of all" and len(_clauses(conditions)) > 1:
        doubts.append("The share is of all rows, not of those that meet one of the conditions.")
    is_compared = (
        _pair(conditions) or (grouping and len(grouping.split(rows)) == 2)
        if show in _COMPARING
        else False
    )
    working = " ".join([*notes, *doubts])
    return Result(
        f"{text}\n\n{working}",
        shown[:_MAX_SOURCE_ROWS].tolist(),
        not doubts,
        (show in _COMPARING and not is_compared)
        or (show == "share of all" and not (conditions or grouping)),
    )


def _name(measure: Measure) -> str:
    return literal(measure.label) if measure.columns else "number of rows"


def _more(count: int, noun: str) -> str:
    is_cut = count > MAX_LISTED_ROWS
    return f"\n\nThese are the first {MAX_LISTED_ROWS} of {counted(count, noun)}." if is_cut else ""


def _format_date(value: float) -> str:
    digits = "" if math.isnan(value) else f"{value:08.0f}"
    return digits and f"{digits[:4]}-{digits[4:6]}-{digits[6:]}"
