"""A table's structure, which is kept beside its text."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from chatcore.documents.figures import has_decimal_comma, parse_figure

CAPTION = re.compile(
    r"(?:table|tab\.|tabelle|tableau|tabla|tabella|tabela|tabel|exhibit|schedule|таблица|表) ?"
    r"(?:[A-Z]?\d[\d.-]*|[IVX]+\b)(?! (?-i:[a-z]))",
    re.IGNORECASE,
)
_SAMPLE_CELLS = 5000


@dataclass
class Table:
    """Its fields are plain data, so `Table(**stored)` restores one from JSON."""

    caption: str
    headers: list[str]  # There is one for each column, with its levels joined. It may be empty.
    start: int  # This is where its header begins in the document's text.
    # A row is one string with tabs between its cells, which takes far less memory than a list.
    rows: list[str] = field(default_factory=list)
    row_starts: list[int] = field(default_factory=list)
    row_ends: list[int] = field(default_factory=list)
    # These are the values that a sheet stores behind what it shows, keyed by "row column".
    exact: dict[str, float | str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The first sentence of a numbered caption. Any other may be just the line above the table."""
        if not (number := CAPTION.match(self.caption)):
            return ""
        return number[0] + re.split(r"(?<=\w\w)\. (?=[A-Z])", self.caption[number.end() :])[0]

    def cells(self, row: int) -> list[str]:
        shown = self.rows[row].split("\t")
        return shown + [""] * (len(self.headers) - len(shown))

    def value(self, row: int, column: int) -> float | str:
        """Return the cell's exact number, a sheet's date in ISO form, or else its text."""
        if (stored := self.exact.get(f"{row} {column}")) is not None:
            return stored
        text = self.cells(row)[column]
        number = parse_figure(text, self._has_decimal_comma)
        return text if number is None else number

    def row_at(self, offset: int) -> int | None:
        row = bisect_right(self.row_starts, offset) - 1
        return row if row >= 0 and offset < self.row_ends[row] else None

    def add_row(self, cells: list[str], start: int, end: int) -> None:
        self.rows.append("\t".join(cells).rstrip("\t"))
        self.row_starts.append(start)
        self.row_ends.append(end)

    def extend(self, other: Table, offset: int) -> None:
        """Take the rows of `other`, whose own offsets count from `offset`."""
        for key, value in other.exact.items():
            row, column = key.split()
            self.exact[f"{int(row) + len(self.rows)} {column}"] = value
        self.rows += other.rows
        self.row_starts += [start + offset for start in other.row_starts]
        self.row_ends += [end + offset for end in other.row_ends]

    def to_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _has_decimal_comma(self) -> bool:
        cells = (cell for row in self.rows for cell in row.split("\t"))
        return has_decimal_comma(islice(cells, _SAMPLE_CELLS))
