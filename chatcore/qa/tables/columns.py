"""A table as typed columns."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections import Counter
from datetime import date, datetime
from functools import cached_property
from itertools import zip_longest
from typing import Literal

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from chatcore.documents.figures import currencies_in, has_decimal_comma, parse_figure
from chatcore.documents.table import Table
from chatcore.retrieval.terms import terms_of
from chatcore.text import one_line

Floats = NDArray[np.float64]
_SAMPLE_CELLS = 200
_LEAST_TYPED = 0.8
_MAX_PLACEHOLDERS = 3
_MAX_NAME_CHARACTERS = 60
_TOTAL = re.compile(r"\b(?:(?:grand |sub-?)?totals?|sum|summe|gesamt\w*|合计|总计|итого)\b", re.I)
_ISO_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?![\d.])")
_WORDED_DATE = re.compile(r"(?=.*[A-Za-z]{3})(?=.*\b(?:\d{4}|\d\d?\W\w+\W\d\d)\b)[\w ,./-]{6,30}")


class Column:
    """A date's value is the number YYYYMMDD. A cell with no value is NaN."""

    def __init__(self, name: str, cells: list[str], exact: dict[int, float | str]) -> None:
        self.name = name
        self.terms = frozenset(terms_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
        self.cells = cells
        self._exact = exact
        filled = [row for row, cell in enumerate(cells) if cell]
        sample = filled[:: max(1, len(filled) // _SAMPLE_CELLS)]
        self._decimal_comma = has_decimal_comma(cells[row] for row in sample)
        # A dash or a word that stands for nothing, such as "pending", says nothing of the type.
        telling = [row for row in sample if re.search(r"\d", cells[row])]
        self.is_percent = bool(telling) and all("%" in cells[row] for row in telling)
        if (
            len({cells[row] for row in sample if not re.search(r"\d", cells[row])})
            > _MAX_PLACEHOLDERS
        ):
            telling = sample
        self.kind: Literal["number", "date", "text"] = "text"
        if telling and np.isfinite(self._dates(telling)).mean() >= _LEAST_TYPED:
            self.kind = "date"
        elif telling and np.isfinite(self._numbers(telling)).mean() >= _LEAST_TYPED:
            self.kind = "number"

    @cached_property
    def values(self) -> Floats:
        rows = list(range(len(self.cells)))
        return self._dates(rows) if self.kind == "date" else self._numbers(rows)

    @cached_property
    def keys(self) -> NDArray[np.object_]:
        """Each cell in its most frequent spelling, so that `north.` and `North` are one value."""
        spellings: dict[str, str] = {}
        usual = {
            cell: spellings.setdefault(
                unicodedata.normalize("NFKC", cell).casefold().rstrip("."), cell
            )
            for cell, _ in Counter(self.cells).most_common()
        }
        return np.array([usual[cell] for cell in self.cells], object)

    @cached_property
    def distinct(self) -> list[str]:
        """The most frequent come first."""
        return [key for key, _ in Counter(self.keys).most_common() if key]

    @cached_property
    def by_term(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key in self.distinct:
            for term in set(terms_of(key)):
                found.setdefault(term, []).append(key)
        return found

    @cached_property
    def currencies(self) -> set[str]:
        return currencies_in(" ".join(set(self.cells)))

    @cached_property
    def is_day_first(self) -> bool | None:
        """None means that no date in the column tells."""
        found = [each for each in map(_YEAR_LAST.match, set(self.cells)) if each]
        if any(int(each[3]) > 12 for each in found):
            return False
        is_told = not found or any(int(each[1]) > 12 or each[2] == "." for each in found)
        return is_told or None

    def _numbers(self, rows: list[int]) -> Floats:
        texts = {self.cells[row] for row in rows if row not in self._exact}
        parsed = {text: parse_figure(text, self._decimal_comma) for text in texts}
        values = (self._exact.get(row, parsed.get(self.cells[row])) for row in rows)
        numbers = np.array([each if isinstance(each, int | float) else math.nan for each in values])
        return numbers * (100.0 if self.is_percent else 1.0)

    def _dates(self, rows: list[int]) -> Floats:
        texts = [str(self._exact.get(row, self.cells[row])) for row in rows]
        parsed = {text: self._date(text) for text in set(texts)}
        return np.array([parsed[text] for text in texts], np.float64)

    def _date(self, text: str) -> float:
        day = None
        with contextlib.suppress(ValueError, OverflowError):
            if found := _ISO_DATE.match(text):
                day = date(*map(int, found.groups()))
            elif found := _YEAR_LAST.match(text):
                first, second, year = int(found[1]), int(found[3]), int(found[4])
                year += 0 if year > 99 else 2000 if year < 70 else 1900
                day = date(
                    year, *((first, second) if self.is_day_first is False else (second, first))
                )
            elif _WORDED_DATE.fullmatch(text):
                day = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True)
        return day.year * 10_000 + day.month * 100 + day.day if day else math.nan


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        exact: dict[int, dict[int, float | str]] = {}
        for key, value in table.exact.items():
            row, column = map(int, key.split())
            exact.setdefault(column, {})[row] = value
        cells = zip_longest(table.headers, *(row.split("\t") for row in table.rows), fillvalue="")
        self.all: list[Column] = []
        for number, (header, *rest) in enumerate(cells):
            name = one_line(header)[:_MAX_NAME_CHARACTERS] or f"Column {number + 1}"
            if any(name == each.name for each in self.all):
                name = f"{name} ({number + 1})"
            self.all.append(Column(name, list(map(str.strip, rest)), exact.get(number, {})))

    def of_kind(self, kind: str) -> list[Column]:
        return [each for each in self.all if each.kind == kind]

    @cached_property
    def is_record(self) -> NDArray[np.bool_]:
        """Empty rows and totals are no records. "Total Wine" is one, unless it sums the rows above."""
        is_record = np.array([bool(row.strip()) for row in self.table.rows])
        is_record[:1] &= not self._begins_with_units()
        start = 0
        for row, line in enumerate(self.table.rows):
            label = next((cell for cell in line.split("\t", 3)[:3] if _TOTAL.search(cell)), "")
            if not label:
                continue
            is_first = line.lstrip("\t").startswith(label)
            if (is_first and _TOTAL.fullmatch(label.strip(" :"))) or any(
                self._sums_rows(row, first, is_record) for first in {0, start}
            ):
                is_record[row], start = False, row + 1
        return is_record

    def _begins_with_units(self) -> bool:
        """Such a row has "kg" or "(EUR)" wherever the others have figures, and nothing else."""
        typed = [each.cells[0] for each in self.all if each.kind != "text"]
        texts = [each.cells[0] for each in self.of_kind("text")]
        has_no_text = all(re.fullmatch(r"-?|[(\[].*[)\]]", each) for each in texts)
        return any(typed) and has_no_text and not re.search(r"\d", "".join(typed))

    def _sums_rows(self, row: int, first: int, is_record: NDArray[np.bool_]) -> bool:
        numbers = [it.values for it in self.of_kind("number") if np.isfinite(it.values[row])]
        sums = (np.nansum(each[first:row], where=is_record[first:row]) for each in numbers)
        matches = [np.isclose(total, it[row]) for total, it in zip(sums, numbers, strict=True)]
        return row > first and 2 * sum(matches) >= len(matches) > 0
