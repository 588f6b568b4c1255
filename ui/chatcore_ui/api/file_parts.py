"""A file in a message: one of the library's by its id, or one that is sent along."""

from __future__ import annotations

import base64
import hashlib
import threading

from cachetools import LRUCache
from pydantic import BaseModel

from chatcore.documents.document import parse_document
from chatcore.errors import NotFoundError, RequestError
from chatcore.library.library import Library
from chatcore.store.documents import NO_SUCH_DOCUMENT, ListedDocument
from chatcore.text import file_name, well_formed
from chatcore_ui.api.errors import blaming

FILE_PREFIX = "file-"
# A client sends an inline file again with each turn, and a scan takes minutes to parse.
_parsed: LRUCache[tuple[str, bytes], str] = LRUCache(10_000)
_lock = threading.Lock()


class FilePart(BaseModel):
    file_id: str | None = None
    file_data: str | None = None
    filename: str | None = None

    def document_id(self, library: Library, field: str) -> str:
        if self.file_id:
            with blaming(f"{field}.file_id"):
                return find_file(library, self.file_id).id
        with blaming(f"{field}.file_data"):
            data = self._data()
            with _lock:
                known = _parsed.get(key := (library.owner_id, hashlib.sha256(data).digest()))
            if known and library.describe([known]):
                return known
            document_id = add_file(library, self.filename or "file", data)
            with _lock:
                _parsed[key] = document_id
            return document_id

    def _data(self) -> bytes:
        if not self.file_data:
            raise RequestError("A file needs its file_id or its file_data. No URL is fetched.")
        try:
            encoded = "".join(self.file_data.rpartition(";base64,")[2].split())
            return base64.b64decode(encoded, validate=True)
        except ValueError as error:
            raise RequestError("file_data must be base64, or a data URL with base64.") from error


def add_file(library: Library, name: str, data: bytes) -> str:
    library.quotas.require_storage(library.owner_id, len(data))  # It comes before the slow part.
    return library.add(parse_document(file_name(name), data))


def find_file(library: Library, file_id: str) -> ListedDocument:
    for document in library.describe([well_formed(file_id).removeprefix(FILE_PREFIX)]).values():
        return document
    raise NotFoundError(NO_SUCH_DOCUMENT)
