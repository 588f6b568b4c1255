"""Writes rows as they come, in the form that a file's name asks for."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

from chatcore.errors import JobError
from chatcore.text import well_formed

Rows = Iterable[dict[str, Any]]
MAX_XLSX_ROWS = 1_048_575
_MAX_XLSX_CHARACTERS = 32_767
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?%?|-")


def require_form(suffix: str, num_rows: int) -> None:
    if suffix.lower() not in _WRITERS:
        raise JobError(f"The output's name must end in one of {', '.join(_WRITERS)}.")
    if suffix.lower() == ".xlsx" and num_rows > MAX_XLSX_ROWS:
        raise JobError(f"A workbook holds {MAX_XLSX_ROWS:,} rows. Choose another form.")


def write_table(file: IO[bytes], suffix: str, columns: list[str], rows: Rows) -> None:
    _WRITERS[suffix.lower()](file, columns, rows)


def _write_json_lines(file: IO[bytes], _: list[str], rows: Rows) -> None:
    for row in rows:
        file.write(_json(row) + b"\n")


def _write_json(file: IO[bytes], _: list[str], rows: Rows) -> None:
    file.write(b"[")
    for index, row in enumerate(rows):
        file.write((b",\n" if index else b"\n") + _json(row))
    file.write(b"\n]\n")


def _json(row: dict[str, Any]) -> bytes:
    # Half a surrogate pair comes out as the escape that it came in as.
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace")


def _write_delimited(delimiter: str, file: IO[bytes], columns: list[str], rows: Rows) -> None:
    # Excel reads UTF-8 only by its mark.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="", write_through=True)
    try:
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(_no_formula, columns))
        writer.writerows([_no_formula(_flat(row.get(name))) for name in columns] for row in rows)
    finally:
        text.detach()


def _no_formula(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _write_workbook(file: IO[bytes], columns: list[str], rows: Rows) -> None:
    import openpyxl  # Slow to import
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if isinstance(value, int) and abs(value) >= 10**15:  # A spreadsheet would round it.
            value = str(value)
        if not isinstance(value, str):
            return value
        if len(value) > _MAX_XLSX_CHARACTERS:
            value = f"{value[: _MAX_XLSX_CHARACTERS - 6]} [cut]"
        made = WriteOnlyCell(sheet, _NOT_XML.sub("", value))
        made.data_type = "s"  # Never a formula
        return made

    try:
        sheet.append(list(map(cell, columns)))
        for row in rows:
            sheet.append([cell(_flat(row.get(name))) for name in columns])
    finally:  # So that a stopped run leaves a workbook that opens
        book.save(file)


def _flat(value: object) -> object:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return well_formed(value) if isinstance(value, str) else value


_WRITERS: dict[str, Callable[[IO[bytes], list[str], Rows], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".xlsx": _write_workbook,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
