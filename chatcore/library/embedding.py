"""Embeds the passages of open documents in the background, and stores the vectors."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import threading
import weakref
from collections import deque
from dataclasses import dataclass, field

from chatcore.errors import EngineError, StoreError
from chatcore.llm.encoders import Encoders
from chatcore.model.encoder_files import MODELS
from chatcore.qa import judge
from chatcore.retrieval.search import DocumentIndex
from chatcore.retrieval.vectors import PassageVectors, passages_to_embed, to_bytes
from chatcore.store.documents import DocumentStore

_PASSAGES_A_TURN = 128


@dataclass
class _Work:
    index: weakref.ref[DocumentIndex]  # Work on a document that was closed or deleted is dropped.
    rows: DocumentStore
    key: bytes
    numbers: list[int]
    done: list[bytes] = field(default_factory=list)


class Embedder:
    """Documents take turns, so that a long one holds up no short one."""

    def __init__(self, encoders: Encoders) -> None:
        self._encoders = encoders.in_background()
        self._queue: deque[_Work] = deque()
        self._lock = threading.Lock()
        self._is_running = self._is_prepared = False

    def start(self, index: DocumentIndex, rows: DocumentStore) -> None:
        """Give the index its stored vectors at once, or else new ones when they are ready."""
        numbers = passages_to_embed(index.document, index.passages)
        digest = hashlib.sha256(MODELS["embedder"].encode())
        for number in numbers:
            digest.update(f"{number} {index.in_context(index.passages[number])}\n".encode())
        if stored := rows.read_vectors(index.document_id, key := digest.digest()):
            index.vectors = PassageVectors(numbers, stored)
        with self._lock:
            if numbers and not stored:
                index.is_embedded.clear()
                self._queue.append(_Work(weakref.ref(index), rows, key, numbers))
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._serve, name="embedder", daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(Exception):  # The first question would report it.
            if not self._is_prepared:
                judge.prepare(self._encoders)
            self._is_prepared = True
        while True:
            with self._lock:
                if not self._queue:
                    self._is_running = False
                    return
                work = self._queue.popleft()
            self._advance(work)

    def _advance(self, work: _Work) -> None:
        if not (index := work.index()):
            return
        numbers = work.numbers[len(work.done) * _PASSAGES_A_TURN :]
        try:
            texts = [index.in_context(index.passages[each]) for each in numbers[:_PASSAGES_A_TURN]]
            work.done.append(to_bytes(self._encoders.embed(texts)))
            if len(numbers) > _PASSAGES_A_TURN:
                return self._queue.append(work)
            index.vectors = PassageVectors(work.numbers, vectors := b"".join(work.done))
            work.rows.write_vectors(index.document_id, work.key, vectors)
        except (EngineError, StoreError):  # They are made again when it is next opened.
            pass
        except Exception:  # Words still serve, and other documents must get their turn.
            logging.getLogger(__name__).exception("A document could not be embedded")
        index.is_embedded.set()
