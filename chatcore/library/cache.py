"""Documents and corpora that are open in memory, once for all users. It checks no permission."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache, cachedmethod

from chatcore.documents.document import Document, Place
from chatcore.documents.moves import Move
from chatcore.errors import DiskFullError, NotFoundError, ReaderError
from chatcore.library.embedding import Embedder
from chatcore.library.rereading import read_again
from chatcore.llm.encoders import Encoders
from chatcore.llm.prompter import Prompter
from chatcore.qa.corpus import Corpus, IndexedDocument
from chatcore.qa.prefill import Prefill
from chatcore.store.documents import NO_SUCH_DOCUMENT, DocumentStore, StoredDocument

Ids = tuple[str, ...]
_MAX_ITEMS = 500
_MAX_CHARACTERS = 100_000_000


class OpenCorpus(NamedTuple):
    corpus: Corpus
    prefills: dict[str, Prefill]  # Each user has their own, and so can stop only that.


class _Corpora(LRUCache[Ids, OpenCorpus]):
    def __delitem__(self, ids: Ids) -> None:
        for prefill in self[ids].prefills.copy().values():
            prefill.cancel()
        super().__delitem__(ids)


class DocumentCache:
    """Where many ask for the same thing at once, one makes it and the others wait."""

    def __init__(self, prompter: Prompter, encoders: Encoders | None) -> None:
        self._embedder = Embedder(encoders) if encoders else None
        self._prompter = prompter
        self._lock = threading.Condition()
        self._documents: LRUCache[Ids, Document] = LRUCache(_MAX_CHARACTERS, _size)
        self._corpora = _Corpora(_MAX_CHARACTERS, lambda it: _size(*it.corpus.documents.values()))
        self._indexed: WeakValueDictionary[str, IndexedDocument] = WeakValueDictionary()
        self._num_sweeps = 0

    def document(self, document_id: str, rows: DocumentStore) -> Document:
        with self._unless_deleted((document_id,), rows):
            return self._document(document_id, rows)

    def to_show(self, document_id: str, rows: DocumentStore) -> Document:
        """An old chat must open even while its document cannot be read again or stored."""
        try:
            return self.document(document_id, rows)
        except (ReaderError, DiskFullError):
            return _as_document(rows.get(document_id))

    @cachedmethod(lambda it: it._indexed, lambda _, key, __: key, condition=lambda it: it._lock)
    def indexed(self, document_id: str, rows: DocumentStore) -> IndexedDocument:
        indexed = IndexedDocument(self._prompter, document_id, self.document(document_id, rows))
        if self._embedder:
            self._embedder.start(indexed.index, rows)
        return indexed

    def open(self, ids: Ids, rows: DocumentStore) -> OpenCorpus:
        with self._unless_deleted(ids, rows):
            return self._open(ids, rows)

    def peek(self, ids: Ids) -> OpenCorpus | None:
        with self._lock:
            return self._corpora.get(ids)

    def close(self, ids: Ids) -> None:
        with self._lock:
            self._corpora.pop(ids, None)

    def sweep(self, find_stored: Callable[[set[str]], set[str]]) -> None:
        """Let go of every document that is no longer stored."""
        with self._lock:
            self._num_sweeps += 1
            open_ids = {each for ids in (*self._documents, *self._corpora) for each in ids}
        self._forget(open_ids - find_stored(open_ids))

    def _forget(self, document_ids: set[str]) -> None:
        with self._lock:
            for kept in (self._documents, self._corpora):
                for ids in [ids for ids in kept if not document_ids.isdisjoint(ids)]:
                    del kept[ids]

    @contextmanager
    def _unless_deleted(self, ids: Ids, rows: DocumentStore) -> Iterator[None]:
        """A sweep cannot see what is still being opened, so the opener checks after one."""
        num_sweeps = self._num_sweeps
        yield
        if num_sweeps != self._num_sweeps and (gone := set(ids) - rows.describe(ids).keys()):
            self._forget(gone)
            raise NotFoundError(NO_SUCH_DOCUMENT)

    @cachedmethod(
        lambda it: it._documents, lambda _, key, __: (key,), condition=lambda it: it._lock
    )
    def _document(self, document_id: str, rows: DocumentStore) -> Document:
        row = rows.get(document_id)
        return _as_document(read_again(document_id, row, rows) if row.structure is None else row)

    @cachedmethod(lambda it: it._corpora, lambda _, ids, __: ids, condition=lambda it: it._lock)
    def _open(self, ids: Ids, rows: DocumentStore) -> OpenCorpus:
        indexed = {each: self.indexed(each, rows) for each in ids}
        return OpenCorpus(Corpus(self._prompter, indexed), {})


def _as_document(row: StoredDocument) -> Document:
    return Document(
        row.name,
        row.text,
        warning=row.warning,
        places=tuple(Place(*place) for place in row.places or ()),
        structure=row.structure or {},
        moves=tuple(Move(*move) for move in row.moves or ()),
    )


def _size(*documents: Document) -> int:
    """The floor limits the number of items, and the ceiling lets any single one be kept."""
    # A table holds its text a second time.
    characters = sum(len(each.text) * (1 + bool(each.tables)) for each in documents)
    return min(max(characters, _MAX_CHARACTERS // _MAX_ITEMS), _MAX_CHARACTERS)
