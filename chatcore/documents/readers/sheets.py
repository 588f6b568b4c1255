"""XLSX, XLS and ODS: the values of each sheet, a row to a line."""

from __future__ import annotations

import datetime
import io
import re
from collections.abc import Iterator, Sequence

import python_calamine as calamine

from chatcore.documents import limits
from chatcore.documents.readers.archive import Archive
from chatcore.documents.readers.blocks import Block, Extraction, line_of
from chatcore.errors import DocumentError

# A formula whose result is text may well give an empty one.
_UNCOMPUTED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*+><f\b[^<>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)
_ADVICE = "Open it in a spreadsheet program, and save it again."


def read_sheets(data: bytes) -> Extraction:
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.PasswordError as error:
        raise DocumentError(
            "it is an encrypted workbook. Save a copy without a password."
        ) from error
    blocks = []
    for about in workbook.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet:
            rows = _rows(workbook, about.name)
            lines = [line for cells in rows if (line := line_of(map(_shown, cells))).text]
            blocks += [Block(about.name, "heading", f"sheet {about.name}"), *lines] if lines else []
    count = _count_uncomputed(data)
    if count and not blocks:
        raise DocumentError(f"it holds only formulas, without their results. {_ADVICE}")
    warning = f"Formulas without a stored result are left out: {count:,}. {_ADVICE}"
    return Extraction(blocks, warning if count else "")


def _rows(workbook: calamine.CalamineWorkbook, name: str) -> Iterator[Sequence[object]]:
    """Skip empty rows, since one stray cell can put a million of them before it."""
    try:
        sheet = workbook.get_sheet_by_name(name)
    except calamine.CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        raise DocumentError(
            f"its sheet {name} spans more than the limit of {limits.MAX_SHEET_CELLS:,} cells, "
            "empty ones included. Look for a stray cell far from the rest."
        ) from error
    if sheet.start is not None:
        yield from (cells for cells in sheet.iter_rows() if cells.count("") < len(cells))


def _count_uncomputed(data: bytes) -> int:
    """Libraries that write XLSX often leave the computing to whoever opens it."""
    if not data.startswith(b"PK"):
        return 0
    archive = Archive(data)
    sheets = archive.related("xl/workbook.xml", "worksheet").values()
    return sum(len(_UNCOMPUTED.findall(archive.read(name))) for name in sheets)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as a spreadsheet keeps
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)
