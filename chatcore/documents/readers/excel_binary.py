"""XLSB. Calamine gives its values; formats, errors and comments come from its records (MS-XLSB)."""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import python_calamine as calamine
from openpyxl.styles.numbers import BUILTIN_FORMATS
from xlrd import error_text_from_code

from chatcore.documents.grids.cells import EMPTY, Cell, Merges, Row, with_merges
from chatcore.documents.grids.number_formats import cell_of
from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Archive
from chatcore.documents.readers.blocks import Extraction
from chatcore.documents.readers.sheets import Comments, sheet_blocks, too_many_cells

_ROW, _FORMAT, _STYLE, _SHEET, _MERGE = 0, 44, 47, 156, 176
_CELL_STYLES_BEGIN, _COMMENT, _COMMENT_TEXT = 617, 635, 637
_NUMBERS, _ERRORS = (2, 5, 9), (3, 11)
Formats = dict[tuple[int, int], str]


def read_xlsb(archive: Archive, workbook: str, data: bytes) -> Extraction:
    paths, parts = archive.related(workbook, "worksheet"), {}
    for kind, record in _records(archive.read(workbook)):
        if kind == _SHEET and (key := _string(record, 8)) in paths:
            parts[_string(record, 12 + 2 * len(key))] = paths[key]
    styles = archive.related(workbook, "styles").values()
    codes = [code for part in styles for code in _format_codes(archive.read(part))]
    blocks = []
    for name, part in parts.items():
        formats, errors, merges = _looks(archive.read(part), codes)
        rows = list(stored_values(data, ".xlsb", [name], formats)[name])
        for (top, left), error in errors.items():
            rows += [[] for _ in range(top + 1 - len(rows))]
            rows[top] += [EMPTY] * (left + 1 - len(rows[top]))
            rows[top][left] = Cell(error)
        drawn = drawings.sheet_drawings(archive, part)
        blocks += sheet_blocks(name, with_merges(rows, merges), _comments(archive, part), drawn)
    return Extraction(blocks)


def stored_values(
    data: bytes, suffix: str, names: list[str], formats: Formats | None = None
) -> dict[str, Iterator[Row]]:
    def rows(name: str) -> Iterator[Row]:
        # Only by a file's name does calamine tell XLSB from XLSX.
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"book{suffix}")).write_bytes(data)
            try:
                with calamine.CalamineWorkbook.from_path(path) as book:
                    values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            except calamine.CalamineError as error:
                if "Cell limit" not in str(error):
                    raise
                raise too_many_cells(name) from error
        codes = formats or {}
        for top, row in enumerate(values):
            yield [cell_of(it, codes.get((top, left), "General")) for left, it in enumerate(row)]

    return {name: rows(name) for name in names}


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0

    def number() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 28, 7):
            value, at = value | (data[at] & 0x7F) << shift, at + 1
            if data[at - 1] < 0x80:
                break
        return value

    while at < len(data):
        kind, size = number(), number()
        yield kind, data[at : at + size]
        at += size


def _string(record: bytes, at: int) -> str:
    length = int.from_bytes(record[at : at + 4], "little", signed=True)
    return record[at + 4 : at + 4 + 2 * max(length, 0)].decode("utf-16-le", "replace")


def _format_codes(styles: bytes) -> list[str]:
    """List each cell style's number format."""
    known, codes = dict(BUILTIN_FORMATS), list[str]()
    for kind, record in _records(styles):
        if kind == _FORMAT:
            known[int.from_bytes(record[:2], "little")] = _string(record, 2)
        elif kind == _CELL_STYLES_BEGIN:  # The named styles come before these.
            codes.clear()
        elif kind == _STYLE:
            codes.append(known.get(int.from_bytes(record[2:4], "little"), "General"))
    return codes


def _looks(sheet: bytes, codes: list[str]) -> tuple[Formats, dict[tuple[int, int], str], Merges]:
    formats, errors, merges, top = {}, {}, {}, 0
    for kind, record in _records(sheet):
        if kind == _ROW:
            top = int.from_bytes(record[:4], "little")
        elif kind in _NUMBERS:
            left, style = struct.unpack_from("<IH", record)
            if style < len(codes) and codes[style] != "General":
                formats[top, left] = codes[style]
        elif kind in _ERRORS:
            left, code = struct.unpack_from("<I4xB", record)
            errors[top, left] = error_text_from_code.get(code, "#N/A")
        elif kind == _MERGE:
            first, last, left, right = struct.unpack_from("<4I", record)
            merges[first, left] = last + 1 - first, right + 1 - left
    return formats, errors, merges


def _comments(archive: Archive, sheet: str) -> Comments:
    comments, place = {}, (0, 0)
    for part in archive.related(sheet, "comments").values():
        for kind, record in _records(archive.read(part)):
            if kind == _COMMENT:
                place = struct.unpack_from("<4xI4xI", record)
            elif kind == _COMMENT_TEXT:
                comments[place] = _string(record, 1)
    return comments
