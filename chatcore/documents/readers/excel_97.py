"""XLS: each sheet's cells as they are shown, then its comments."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import xlrd
from openpyxl.styles.numbers import is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from chatcore.documents.grids.cells import Cell, with_merges
from chatcore.documents.grids.number_formats import cell_of
from chatcore.documents.readers.blocks import Extraction
from chatcore.documents.readers.sheets import sheet_blocks
from chatcore.errors import DocumentError


def read_xls(data: bytes) -> Extraction:
    try:
        book = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            ragged_rows=True,
            logfile=io.StringIO(),
            ignore_workbook_corruption=True,  # Excel opens such files, and some programs write them.
        )
    except xlrd.XLRDError as error:
        if "encrypted" not in str(error):
            raise
        raise DocumentError(
            "it is an encrypted workbook. Save a copy without a password."
        ) from error
    blocks = []
    for sheet in book.sheets():
        rows = ([_cell(book, cell) for cell in row] for row in sheet.get_rows())
        merges = {
            (top, left): (bottom - top, right - left)
            for top, bottom, left, right in sheet.merged_cells
        }
        comments = {place: note.text for place, note in sheet.cell_note_map.items()}
        blocks += sheet_blocks(sheet.name, with_merges(rows, merges), comments)
    return Extraction(blocks)


def _cell(book: Any, cell: Any) -> Cell:  # noqa: ANN401 (xlrd has no types)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return Cell(xlrd.error_text_from_code.get(cell.value, "#N/A"))
    if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return cell_of(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value)
    found = book.format_map.get(book.xf_list[cell.xf_index].format_key)
    code = (found and found.format_str) or "General"
    if cell.ctype == xlrd.XL_CELL_NUMBER:
        return cell_of(cell.value, code)
    with contextlib.suppress(OverflowError, ValueError):
        epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
        return cell_of(from_excel(cell.value, epoch, is_timedelta_format(code)), code)
    return cell_of(cell.value)
