"""Chooses each sequence's next token from its logits."""

from __future__ import annotations

import random

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from chatcore.engine.protocol import Sampling
from chatcore.engine.sequence import Sequence

Floats = NDArray[np.floating]
NOT_A_NUMBER = "the model's output is not a number"


def sample_step(logits: Tensor, drafts: dict[Sequence, list[int]]) -> dict[Sequence, list[int]]:
    """`logits` has 1 + draft rows for each sequence, and may be overwritten."""
    rest, new_tokens = logits.numpy(), {}
    for sequence, draft in drafts.items():
        rows, rest = rest[: 1 + len(draft)], rest[1 + len(draft) :]
        new_tokens[sequence] = sample_along(rows, sequence, draft)
    return new_tokens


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
    if penalised := penalties(sequence, accepted):
        tokens, factor, amounts = penalised
        values = logits[tokens].astype(np.float64)
        logits[tokens] = np.where(values > 0, values / factor, values * factor) - amounts
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise FloatingPointError(NOT_A_NUMBER)
    if options.temperature == 0:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits[best]) / options.temperature)
    candidates = _candidates(weights, options)
    cumulative = weights[candidates].cumsum()
    return int(candidates[cumulative.searchsorted(draw(sequence, accepted) * cumulative[-1])])


def draw(sequence: Sequence, accepted: list[int]) -> float:
    """Keyed by seed and position, so that batching and preemption cannot change it."""
    position = len(sequence.tokens) + len(accepted)
    return random.Random(f"{sequence.request.sampling.seed}:{position}").random()


def penalties(
    sequence: Sequence, accepted: list[int]
) -> tuple[NDArray[np.intp], float, Floats] | None:
    """Distinct tokens, the factor that lowers their logits, and what each then loses."""
    options = sequence.request.sampling
    factor = options.repetition_penalty
    if factor == 1 and not options.presence_penalty and not options.frequency_penalty:
        return None
    answer = np.array(sequence.tokens[len(sequence.request.prompt) :] + accepted, dtype=np.intp)
    written, counts = np.unique(answer, return_counts=True)
    tokens = written if factor == 1 else np.unique(sequence.tokens + accepted)
    amounts = np.zeros(len(tokens))
    amounts[tokens.searchsorted(written)] = (
        options.presence_penalty + options.frequency_penalty * counts
    )
    return tokens, factor, amounts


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
