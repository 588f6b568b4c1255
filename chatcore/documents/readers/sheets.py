"""XLSX, XLS and ODS: the values of each sheet, a row to a line."""

from __future__ import annotations

import datetime
import io

import python_calamine as calamine

from chatcore.documents.readers.blocks import Block, Extraction, line_of
from chatcore.errors import DocumentError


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
            rows = workbook.get_sheet_by_name(about.name).to_python()
            lines = [line for cells in rows if (line := line_of(map(_shown, cells))).text]
            blocks += [Block(about.name, "heading", f"sheet {about.name}"), *lines] if lines else []
    return Extraction(blocks)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as a spreadsheet keeps
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)
