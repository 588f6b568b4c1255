"""How close a text is in meaning to each label's examples."""

from __future__ import annotations

import numpy as np

from chatcore.llm.encoders import Vectors, similarities

_RIDGE = 0.3
_SHARPNESS = 10  # This turns a cosine, or a share, into about a log-likelihood.


class LabelVectors:
    """It adds the cosine to a label's mean example and a ridge regression, which tells close labels apart."""

    def __init__(self, labels: list[str], given: list[str], vectors: Vectors) -> None:
        """`given` has the label of each vector."""
        self._labels = labels
        numbers = {label: number for number, label in enumerate(labels)}
        sums = np.zeros((len(labels), vectors.shape[1]), np.float32)
        np.add.at(sums, [numbers[label] for label in given], vectors)
        gram = similarities(vectors.T, vectors.T) + _RIDGE * np.eye(vectors.shape[1])
        means = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        self._weights = (_SHARPNESS * (means + np.linalg.solve(gram, sums.T).T)).astype(np.float32)

    def log_likelihoods(self, vector: Vectors) -> dict[str, float]:
        return dict(zip(self._labels, similarities(self._weights, vector).tolist(), strict=True))
