"""Chooses each sequence's next token from its logits."""

from __future__ import annotations

import random

import numpy as np
from numpy.typing import NDArray

from chatcore.engine.request import Sampling
from chatcore.engine.sequence import Sequence

Floats = NDArray[np.floating]


def sample_along(logits: Floats, sequence: Sequence, draft: list[int]) -> list[int]:
    """Goes on while the samples equal the draft, so it gives what single steps would have given.

    `logits` [1 + draft, vocabulary] may be overwritten.
    """
    accepted: list[int] = []
    for row, guess in zip(logits, [*draft, None], strict=True):
        accepted.append(sample(row, sequence, accepted))
        if accepted[-1] != guess:
            break
    return accepted


def sample(logits: Floats, sequence: Sequence, accepted: list[int]) -> int:
    """The token after the sequence and `accepted`. Filters apply in transformers' order."""
    options = sequence.request.sampling
    _penalise(logits, sequence, accepted)
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise FloatingPointError("the model's output is not a number")
    if options.temperature == 0:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits[best]) / options.temperature)
    candidates = _candidates(weights, options)
    cumulative = weights[candidates].cumsum()
    # Keyed by seed and position, so that batching and preemption cannot change the draw.
    draw = random.Random(f"{options.seed}:{len(sequence.tokens) + len(accepted)}").random()
    return int(candidates[cumulative.searchsorted(draw * cumulative[-1])])


def _penalise(logits: Floats, sequence: Sequence, accepted: list[int]) -> None:
    options = sequence.request.sampling
    if (penalty := options.repetition_penalty) != 1:
        seen = np.unique(sequence.tokens + accepted)
        logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
    if options.presence_penalty or options.frequency_penalty:
        answer = sequence.tokens[len(sequence.request.prompt) :] + accepted
        written, counts = np.unique(np.array(answer, dtype=int), return_counts=True)
        logits[written] -= options.presence_penalty + options.frequency_penalty * counts


def _candidates(weights: Floats, options: Sampling) -> NDArray[np.intp]:
    """The tokens that pass top-k, top-p and min-p. The likeliest has the weight 1."""
    floor = 0.0
    if 0 < options.top_k < len(weights):
        floor = np.partition(weights, -options.top_k)[-options.top_k]
    if options.top_p < 1:
        total = weights[weights >= floor].sum()
        # Tokens below this cannot add up to the mass that is cut, so they need no sorting.
        floor = max(floor, (1 - options.top_p) * total / len(weights))
        ranked = np.sort(weights[weights >= min(floor, 1.0)])[::-1]
        floor = ranked[
            min(int(ranked.cumsum().searchsorted(options.top_p * total)), len(ranked) - 1)
        ]
    return np.flatnonzero(weights >= max(floor, options.min_p, 1e-300))
