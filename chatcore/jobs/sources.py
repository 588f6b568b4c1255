"""Where a batch's rows come from. Each source can be walked again, and holds no row in memory."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from chatcore.documents.document import read_document
from chatcore.documents.folders import files_in
from chatcore.documents.grids.headers import fold
from chatcore.documents.readers.plain_text import decode_text
from chatcore.errors import JobError, RequestError
from chatcore.jobs.tables.reading import encoding_of, read_table
from chatcore.jobs.tables.rows import Row, find_column
from chatcore.model.fingerprint import hash_files
from chatcore.text import cell_text

MAX_COLUMNS = 2000
_PLAIN_SUFFIXES = (".json", ".txt", ".md", ".csv", ".log", ".yaml", ".yml")
_MAX_PLAIN_BYTES = 200_000
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson")


class Item(NamedTuple):
    values: dict[str, Any]  # These pass through to the output.
    text: Callable[[], str]  # It may be slow, and raises where the row is bad.


class Source(NamedTuple):
    columns: list[str]
    num_rows: int
    digest: str
    items: Callable[[], Iterator[Item]]


def table_source(
    path: Path, column: str | None, as_first_release: bool = False, sheet: str = ""
) -> Source:
    """Without a column, all of a row is its text. The file is checked to its end first."""
    columns: dict[str, None] = {}
    num_rows = 0
    for row in read_table(path, column, as_first_release, sheet):
        columns |= dict.fromkeys(row.values)
        num_rows += 1
        if len(columns) > MAX_COLUMNS:
            raise JobError(f"{path.name} has more than the limit of {MAX_COLUMNS:,} columns.")
    if not num_rows:
        raise JobError(
            f"{path.name} has no rows. It needs a header, and at least one row below it."
        )
    name = None if column is None else find_column(columns, column, path.name)

    version = _version(path)

    def items() -> Iterator[Item]:
        for row in read_table(path, column, as_first_release, sheet):
            if _version(path) != version:
                break
            yield Item(row.values, partial(_text_of, row, name))
        if _version(path) != version:
            raise JobError(f"{path.name} was changed while it was being read.")

    return Source(list(columns), num_rows, f"{hash_files([path]).hex()} {name}{sheet}", items)


def folder_source(folder: Path, leave_out: Callable[[Path], bool]) -> Source:
    """A row for each file below it, in the order of their names."""
    names = [name for name in files_in(folder) if not leave_out(folder / name)]
    if not names:
        raise JobError(f"There is no file in {folder}.")
    digest = hashlib.sha256()
    for name in names:
        digest.update(json.dumps([name, _version(folder / name)]).encode())

    def items() -> Iterator[Item]:
        return (Item({"file": name}, partial(_read_file, folder / name)) for name in names)

    return Source(["file"], len(names), digest.hexdigest(), items)


def lines_source(path: Path) -> Source:
    """A row for each line that is not empty."""
    if not (encoding := encoding_of(path)):
        raise JobError(f"{path.name} is not text.")

    def items() -> Iterator[Item]:
        with path.open(encoding=encoding, errors="replace") as file:
            yield from _items("text", filter(None, map(str.strip, file)))

    return Source(["text"], sum(1 for _ in items()), hash_files([path]).hex(), items)


def question_source(
    given: list[str], path: Path | None, column: str, as_first_release: bool = False
) -> Source:
    """Take the given questions and then a file's lines, or else a table's column."""
    if path and path.suffix.lower() in _TABLE_SUFFIXES:
        if given:
            raise JobError("Questions come from -q or from a table, not from both.")
        return table_source(path, column, as_first_release)
    if not all(text.strip() for text in given):
        raise RequestError("A question is empty.")
    lines = read_document(path).text.split("\n") if path else []
    if not (texts := given + [line.strip() for line in lines if line.strip()]):
        raise RequestError(
            "There is no question. Give one with -q, or a file of them with --questions."
        )
    digest = hashlib.sha256(json.dumps(texts).encode()).hexdigest()
    return Source(["question"], len(texts), digest, partial(_items, "question", texts))


def read_examples(path: Path) -> list[tuple[str, str]]:
    """Return each example's text and label."""
    examples = []
    for number, row in enumerate(read_table(path, "text"), 1):
        text, label = (
            _text_of(Row(row.values), find_column(row.values, name, path.name)).strip()
            for name in ("text", "label")
        )
        if row.error or not (text and label):
            raise JobError(
                f"Example {number} of {path.name} needs a text and a label. {row.error}".strip()
            )
        examples.append((text, label))
    if not examples:
        raise JobError(f"{path.name} has no examples.")
    return examples


def _items(column: str, texts: Iterable[str]) -> Iterator[Item]:
    return (Item({column: text}, partial(str, text)) for text in texts)


def _version(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return None


def _text_of(row: Row, column: str | None) -> str:
    if row.error:
        raise RequestError(row.error)
    shown = row.values | (row.shown or {})
    if column is None:
        return "\n".join(
            f"{name}: {cell_text(value)}" for name, value in shown.items() if cell_text(value)
        )
    # JSON's rows may each spell it in their own way.
    spellings = (name for name in row.values if fold(name) == fold(column))
    return cell_text(shown.get(column if column in row.values else next(spellings, column)))


def _read_file(path: Path) -> str:
    """Short text needs no parser, whose process would take longer than the model does."""
    with contextlib.suppress(OSError):  # The parser reports it.
        is_plain = (
            path.suffix.lower() in _PLAIN_SUFFIXES and path.stat().st_size <= _MAX_PLAIN_BYTES
        )
        if is_plain and (decoded := decode_text(path.read_bytes())):
            return io.StringIO(decoded[0], newline=None).read()
    return read_document(path).text
