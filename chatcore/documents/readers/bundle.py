"""Reads the files that a ZIP archive or a mail holds, within limits that they all share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePosixPath
from zipfile import BadZipFile

from chatcore.documents import limits
from chatcore.documents.readers import progress
from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.errors import DocumentError, PasswordError
from chatcore.sizes import format_size
from chatcore.text import one_line

_MAX_NAMED = 10
# A member is its name, and a function that gives its content or says why it cannot.
Member = tuple[str, Callable[[], bytes]]


class _PastLimitError(DocumentError):
    """The whole file is refused, and not only the member that was being read."""


class Bundle:
    def __init__(self, extract: Callable[[str, bytes, Bundle], Extraction]) -> None:
        self._extract = extract
        self._depth = self._num_files = self._num_bytes = 0

    def read(self, members: list[Member], title: str = "{}") -> Extraction:
        """Each member follows a heading with its name. One that cannot be read is named."""
        self._num_files += len(members)
        if self._num_files > limits.MAX_BUNDLED_FILES:
            limit = f"{limits.MAX_BUNDLED_FILES:,}"
            raise _PastLimitError(f"it holds more than the limit of {limit} files. Split it.")
        blocks: list[Block] = []
        warnings = []
        for number, (name, content) in enumerate(members, 1):
            progress.report(f"file {number:,} of {len(members):,}")
            try:
                found = self._read_member(name, content)
            except _PastLimitError:
                raise
            except Exception as error:  # Each parser has its own kinds.
                advice = " Add it by itself." if isinstance(error, PasswordError) else ""
                warnings.append(f"{name} is left out: {describe_failure(error)}{advice}")
                continue
            warnings += [f"{name}: {found.warning}"] if found.warning else []
            blocks += [Block(title.format(name), "heading", name), *_inside(name, found.blocks)]
        if (rest := len(warnings) - _MAX_NAMED) > 0:
            warnings[_MAX_NAMED:] = [f"{rest:,} more files are left out or have warnings."]
        return Extraction(blocks, " ".join(warnings))

    def _read_member(self, name: str, content: Callable[[], bytes]) -> Extraction:
        if self._depth >= limits.MAX_BUNDLE_DEPTH:
            raise DocumentError(f"it is nested deeper than the limit of {limits.MAX_BUNDLE_DEPTH}.")
        data = content()
        self._num_bytes += len(data)
        if self._num_bytes > limits.MAX_UNPACKED_BYTES:
            limit = format_size(limits.MAX_UNPACKED_BYTES)
            raise _PastLimitError(f"unpacked, it is larger than the limit of {limit}.")
        self._depth += 1
        try:
            found = self._extract(name, data, self)
        finally:
            self._depth -= 1
        if not any(block.text.strip() for block in found.blocks):
            raise DocumentError("there is no text in it.")
        return found


def describe_failure(error: Exception) -> str:
    if isinstance(error, BadZipFile):
        return "it is damaged, or was cut short."
    detail = one_line(str(error))[:200] or type(error).__name__
    return str(error) if isinstance(error, DocumentError) else f"it is damaged ({detail})."


def _inside(name: str, blocks: list[Block]) -> list[Block]:
    """Name each place after its file. No page keeps its number, since none can be drawn."""
    placed = []
    for block in blocks:
        label = block.place or (block.text if block.kind == "heading" and not block.page else "")
        if block.kind == "heading" and block.page:  # In a PDF, the page stays the place.
            block = Block(f"# {one_line(block.text)}")
        place = f"{PurePosixPath(name).name}, {label}" if label else ""
        placed.append(block._replace(place=place, page=0))
    return placed
