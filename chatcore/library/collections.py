"""A user's collections. A file that cannot be read is kept by name, and stops no other."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from chatcore.documents import limits
from chatcore.documents.document import Document, parse_document
from chatcore.documents.readers.archive import Archive
from chatcore.documents.worker import OnProgress
from chatcore.errors import DocumentError, ReaderError, RequestError, TooLongError
from chatcore.library.cleanup import Cleaner
from chatcore.library.library import Library
from chatcore.sizes import format_size
from chatcore.store.chats import MAX_DOCUMENTS
from chatcore.store.collections import CollectionStore, ListedCollection, Member
from chatcore.text import file_name, well_formed

_TAKEN_OUT = "A document was taken out of its collection."
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)


class Collections:
    def __init__(self, library: Library, rows: CollectionStore, cleaner: Cleaner) -> None:
        self._library = library
        self._rows = rows
        self._cleaner = cleaner

    def create(self, name: str, folder: str = "") -> str:
        return self._rows.create(well_formed(name), folder)

    def get(self, collection_id: str) -> ListedCollection:
        return self._rows.get(collection_id)

    def search(self, words: str, limit: int | None = None) -> list[ListedCollection]:
        return self._rows.search(well_formed(words), limit)

    def members(self, collection_id: str, words: str = "") -> list[Member]:
        return self._rows.members(collection_id, well_formed(words))

    def require_editable(self, collection_id: str) -> None:
        """Its files may be changed by hand only by its owner, and only if it follows no folder."""
        if not (collection := self.get(collection_id)).is_own:
            raise RequestError(f"Only its owner can change {collection.name}.")
        if collection.folder:
            raise RequestError(f"{collection.name} follows a folder. Change the files there.")

    def add(
        self, collection_id: str, name: str, read: Callable[[], Document], stamp: str = ""
    ) -> DocumentError | TooLongError | None:
        """Store what `read` gives under this name, or else why it failed, which is returned."""
        name, document_id, failure = file_name(name), None, None
        try:
            document_id = self._library.add(replace(read(), name=name), in_collection=True)
        except (DocumentError, TooLongError) as error:
            failure = error
        # A reader that could not run is no fault of the file, so a watched one is tried again.
        stamp = "" if isinstance(failure, ReaderError) else stamp
        if self._rows.put(collection_id, Member(name, document_id, str(failure or ""), stamp)):
            self._cleaner.forget_deleted("A document was replaced by its new version.")
        return failure

    def add_archive(
        self, collection_id: str, name: str, data: bytes, report: OnProgress
    ) -> list[str]:
        """Add each file of a ZIP archive by itself, and return the problems."""
        try:
            names = (archive := _open_archive(data)).user_files()
            if not 0 < len(names) <= MAX_DOCUMENTS:
                raise DocumentError(
                    f"it has {len(names):,} files, and may have 1 to {MAX_DOCUMENTS:,}."
                )
        except DocumentError as error:
            raise DocumentError(f"{name} cannot be read: {error}") from error
        # Two archives may hold files of the same name, so each gets a folder, unless it is the whole.
        problems, stem = [], PurePosixPath(name).with_suffix("").as_posix()
        folder = "" if stem == self.get(collection_id).name else f"{stem}/"
        for number, each in enumerate(names, 1):
            report_file = partial(report, f"file {number:,} of {len(names):,}")
            read = partial(_read_member, archive, each, report_file)
            if failure := self.add(collection_id, folder + each, read):
                problems.append(str(failure))
        return problems

    def remove(self, collection_id: str, names: Collection[str]) -> None:
        with self._cleaner.deleting(_TAKEN_OUT):
            self._rows.remove(collection_id, list(map(well_formed, names)))

    def rename(self, collection_id: str, name: str) -> None:
        self._rows.rename(collection_id, well_formed(name))

    def share(self, collection_id: str, is_shared: bool) -> None:
        self._rows.share(collection_id, is_shared)
        self._cleaner.forget_withdrawn("The collection is shared no longer.")

    def delete(self, collection_id: str) -> None:
        """Its documents go with it, unless they were also added by themselves or to another."""
        with self._cleaner.deleting("The collection was deleted."):
            self._rows.delete(collection_id)


def _open_archive(data: bytes) -> Archive:
    try:
        return Archive(data)
    except _DAMAGE as error:
        raise DocumentError("it is damaged, or is no ZIP archive.") from error


def _read_member(archive: Archive, name: str, report: Callable[[], object]) -> Document:
    report()
    if archive.size_of(name) > limits.MAX_FILE_BYTES:
        limit = format_size(limits.MAX_FILE_BYTES)
        raise DocumentError(f"{name} cannot be read: it is larger than the limit of {limit}.")
    try:
        data = archive.read(name)
    except _DAMAGE as error:
        raise DocumentError(f"{name} cannot be read: it cannot be unpacked ({error}).") from error
    return parse_document(name, data, "", lambda _: report())
