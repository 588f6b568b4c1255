"""Texts in, scores out: what the engine's encoders can say about meaning. Each call blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatcore.engine.protocol import Encode, Split
from chatcore.text import well_formed

if TYPE_CHECKING:
    from chatcore.engine.client import EngineClient
    from chatcore.model.encoder_files import Encoder

Vectors = NDArray[np.float32]
_fixed: dict[tuple[str, ...], Vectors] = {}


class Entailment(NamedTuple):
    """Both are chances. What is left of 1 is the chance that the premise does not say."""

    entailed: float
    contradicted: float


class Encoders(NamedTuple):
    engine: EngineClient
    is_background: bool = False

    def in_background(self) -> Encoders:
        return self._replace(is_background=True)

    def embed(self, texts: Iterable[str]) -> Vectors:
        """Return a unit vector for each text. Those of like meaning are close, in any language."""
        return self._encode("embedder", ([text] for text in texts))

    def embed_fixed(self, texts: tuple[str, ...]) -> Vectors:
        """Embed texts of the program's own, once for the process."""
        if texts not in _fixed:
            _fixed[texts] = self.embed(texts)
        return _fixed[texts]

    def split(self, texts: Iterable[str]) -> list[list[tuple[str, int]]]:
        """Cut each text into pieces that are read whole, each with its number of tokens."""
        return self.engine.call(Split(list(map(well_formed, texts))))

    def relevance(self, question: str, passages: Iterable[str]) -> list[float]:
        """Return the logit that each passage answers the question, if they share a language."""
        return self._encode("reranker", ([question, each] for each in passages)).ravel().tolist()

    def entailment(self, pairs: Iterable[tuple[str, str]]) -> list[Entailment]:
        """Each pair is a premise and a hypothesis."""
        return [Entailment(*row) for row in self._encode("entailer", pairs).tolist()]

    def _encode(self, encoder: Encoder, inputs: Iterable[Sequence[str]]) -> Vectors:
        texts = [list(map(well_formed, each)) for each in inputs]
        outputs = self.engine.call(Encode(encoder, texts, self.is_background)) if texts else []
        return np.array(outputs, np.float32)


def similarities(vectors: Vectors | NDArray[np.int8], others: Vectors) -> Vectors:
    """Multiply without BLAS, whose threads would spin on the cores that the engine needs."""
    return np.einsum("nd,...d->...n", vectors, others)
