"""A document's passages as vectors, a byte for each number."""

from __future__ import annotations

import numpy as np

from chatcore.documents.document import Document
from chatcore.documents.places import row_at
from chatcore.llm.encoders import Vectors, similarities
from chatcore.retrieval.passages import Passage

# The rows of a longer table are records, which are found by their words or computed on.
MAX_EMBEDDED_ROWS = 2000


class PassageVectors:
    def __init__(self, numbers: list[int], stored: bytes) -> None:
        """`numbers` say which of the document's passages the stored vectors belong to."""
        self.numbers = np.array(numbers)
        self._rows = np.frombuffer(stored, np.int8).reshape(len(numbers), -1)
        self._lengths = np.sqrt(np.einsum("nd,nd->n", self._rows, self._rows, dtype=np.float32))

    def cosines(self, vector: Vectors) -> Vectors:
        return similarities(self._rows, vector) / self._lengths


def to_bytes(vectors: Vectors) -> bytes:
    """No scale is kept, since a cosine does not depend on it."""
    scaled = vectors * 127 / np.abs(vectors).max(axis=1, keepdims=True)
    return np.rint(scaled).astype(np.int8).tobytes()


def passages_to_embed(document: Document, passages: list[Passage]) -> list[int]:
    rows = (row_at(document, passage.start) for passage in passages)
    return [n for n, row in enumerate(rows) if not row or len(row[0].rows) <= MAX_EMBEDDED_ROWS]
