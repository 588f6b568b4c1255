"""An XLSX workbook's cells, a row at a time."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from itertools import accumulate
from typing import IO, Any

import openpyxl
from openpyxl.utils import range_boundaries

from chatcore.documents.grids.cells import EMPTY, Merges, Row, with_merges
from chatcore.documents.grids.number_formats import cell_of

_MERGE = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 100


class Sheet:
    def __init__(self, sheet: Any) -> None:  # noqa: ANN401 (openpyxl has no types)
        self._stated_cells: int = (sheet.max_row or 0) * (sheet.max_column or 0)
        sheet.reset_dimensions()  # Some programs state them wrongly.
        self.name: str = sheet.title
        self.is_visible: bool = sheet.sheet_state == "visible"
        self._sheet = sheet

    def is_larger_than(self, num_cells: int) -> bool:
        """Counting is a pass of its own, so it is done only if the sheet claims such a size."""
        if self._stated_cells <= num_cells:
            return False
        totals = accumulate(map(len, self._sheet.iter_rows(values_only=True)))
        return any(total > num_cells for total in totals)

    def rows(self) -> Iterator[Row]:
        return with_merges(self.unmerged_rows(), self._merges())

    def unmerged_rows(self) -> Iterator[Row]:
        """These come at once, whereas the list of merged cells stands at the sheet's end."""
        for row in self._sheet.iter_rows():
            yield [EMPTY if it.value is None else cell_of(it.value, _format_of(it)) for it in row]

    def _merges(self) -> Merges:
        """openpyxl gives them only if it holds the whole sheet in memory."""
        merges, tail = {}, b""
        with self._sheet._get_source() as source:
            while chunk := source.read(_CHUNK_BYTES):
                for reference in _MERGE.findall(tail + chunk):
                    left, top, right, bottom = range_boundaries(reference.decode())
                    merges[top - 1, left - 1] = bottom + 1 - top, right + 1 - left
                tail = chunk[-_OVERLAP_BYTES:]
        return merges


def open_sheets(file: IO[bytes]) -> list[Sheet]:
    warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles that it drops.
    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return list(map(Sheet, book.worksheets))


def _format_of(cell: Any) -> str:  # noqa: ANN401
    try:
        return cell.number_format or "General"
    except IndexError:  # Some programs name a style that they never wrote.
        return "General"
