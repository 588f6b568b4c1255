"""Finds the figures of a statement that a question could mean, by their rows' and columns' names."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from chatcore.documents.figures import is_figure, is_year
from chatcore.documents.table import Table
from chatcore.qa.numbers import numbers_in
from chatcore.retrieval.terms import terms_of
from chatcore.text import one_line

_MAX_ROWS = 4
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|(?<=FY)\d\d\b|(?<=FY )\d\d\b")
_RANGE = re.compile(
    r"((?:19|20)\d\d) ?(?:-|\u2013|to|through|(?<=between \d{4} )and) ?((?:19|20)\d\d)"
)
_RECENT = re.compile(r"\b(?:last|past) (\w+) years", re.IGNORECASE)
_NOTE_MARK = re.compile(r"\(\w\)|\[\w\]|\(note \w+\)", re.IGNORECASE)


class Figure(NamedTuple):
    row: int
    column: int
    row_name: str
    column_name: str
    shown: str
    value: float  # 12.5% is 12.5.

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.row_name, self.column_name)))

    @property
    def year(self) -> int:
        return max(years_in(self.column_name) or years_in(self.row_name), default=0)


def years_in(text: str) -> list[int]:
    return [int(each) + 2000 * (len(each) == 2) for each in _YEAR.findall(text)]


def figures_of(table: Table) -> list[Figure]:
    """A row is named by its text cells, and by the subheading above it if its name is not unique."""
    rows = [table.cells(row) for row in range(len(table.rows))]
    names = [one_line(" ".join(_label_cells(cells))) for cells in rows]
    figures: list[Figure] = []
    subheading = ""
    for row, cells in enumerate(rows):
        found = [
            (column, cell, value)
            for column, cell in enumerate(cells)
            if is_figure(cell) and isinstance(value := table.value(row, column), int | float)
        ]
        if not found:
            subheading = names[row].rstrip(":")
        is_unique = names[row] and names.count(names[row]) == 1
        name = names[row] if is_unique else f"{subheading} {names[row] or '(all)'}".strip()
        figures += (
            Figure(
                row, column, name, table.headers[column], cell, value * (100 if "%" in cell else 1)
            )
            for column, cell, value in found
            if column < len(table.headers)
        )
    return figures


def named_figures(
    figures: list[Figure], question: str, found_rows: Collection[int], spans_years: bool
) -> list[Figure]:
    """`found_rows` serve where no row's name is in the question.

    With `spans_years`, "2017 to 2019" names 2018 too.
    """
    terms = _terms(question)
    for first, last in _RANGE.findall(question) if spans_years else ():
        low, high = sorted((int(first), int(last)))
        terms |= set(map(str, range(low, high)))
    if spans_years and (recent := _RECENT.search(question)) and (counts := numbers_in(recent[1])):
        terms |= set(map(str, sorted({each.year for each in figures})[-int(counts[0].value) :]))
    row_names = {each.row: each.row_name for each in figures}
    rows = _best_rows(row_names, question, terms) or list(found_rows)
    headers = {each.column: each.column_name for each in figures}
    # A column such as "2019 vs 2018" is worked out from two others, and is no period itself.
    single = {
        year for name in headers.values() if len(years := years_in(name)) == 1 for year in years
    }
    derived = [key for key, name in headers.items() if len(single.intersection(years_in(name))) > 1]
    columns = _best(
        {key: name for key, name in headers.items() if key not in derived}, question, terms
    )
    return [
        each
        for each in figures
        if each.row in (rows[:_MAX_ROWS] or row_names) and (each.column in columns or not columns)
    ]


def _best_rows(names: dict[int, str], question: str, asked: set[str]) -> list[int]:
    """Beside a name that is quoted word for word, another must have two more words of the question."""
    rows = _best(names, question, asked)
    quoted = [row for row in rows if _is_quoted(names[row], question)]
    left = asked.difference(*(_terms(names[row]) for row in quoted))
    return [
        row for row in rows if row in quoted or not quoted or len(_terms(names[row]) & left) > 1
    ]


def _best(names: dict[int, str], question: str, asked: set[str]) -> list[int]:
    """Keep each name that accounts for words of the question which no other accounts for better."""
    terms = {key: _terms(name) for key, name in names.items()}
    # What all the names share, such as "Year ended", tells none apart.
    shared = set.intersection(*terms.values()) if len(terms) > 1 else set()
    held = {key: (each - shared) & asked for key, each in terms.items()}
    share = {key: len(each) / len(terms[key] - shared) for key, each in held.items() if each}

    def is_beaten(key: int) -> bool:
        return any(
            (held[key] < held[other] and share[key] < 1)
            or (held[key] < held[other] and _is_quoted(names[other], question))
            or (held[key] == held[other] and terms[other] < terms[key])
            for other in share
        )

    kept = [key for key in share if not is_beaten(key)]
    return sorted(kept, key=lambda key: -len(held[key]) * share[key])


def _is_quoted(name: str, question: str) -> bool:
    return (
        f" {' '.join(terms_of(_NOTE_MARK.sub(' ', name)))} " in f" {' '.join(terms_of(question))} "
    )


def _terms(text: str) -> set[str]:
    plain = _NOTE_MARK.sub(" ", re.sub(r"\bFY ?\d+", " ", text))
    return {*terms_of(plain), *map(str, years_in(text))}


def _label_cells(cells: list[str]) -> list[str]:
    return [
        each for n, each in enumerate(cells) if not is_figure(each) and not (n and is_year(each))
    ]
