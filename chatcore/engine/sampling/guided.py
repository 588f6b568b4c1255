"""Samples for a request that wants scores, or whose answer must keep to a grammar."""

from __future__ import annotations

import numpy as np

from chatcore.engine.protocol import Scoring
from chatcore.engine.sampling.sampler import Floats, sample
from chatcore.engine.sequence import Sequence


def sample_guided(logits: Floats, sequence: Sequence) -> list[int]:
    """The next token, and those that the grammar then forces. It sets the sequence's scores."""
    scoring, constraint = sequence.request.scoring, sequence.constraint
    raw = logits.copy() if scoring else logits
    if constraint:
        logits[~constraint.allowed(len(logits))] = -np.inf
    token = sample(logits, sequence, [])
    if scoring:
        sequence.scores = _scores(raw, scoring, token)
    return [token, *constraint.advance(token)] if constraint else [token]


def _scores(logits: Floats, scoring: Scoring, sampled: int) -> dict[int, float]:
    shifted = logits - logits.max()
    log_sum, count = float(np.log(np.exp(shifted).sum())), scoring.num_likeliest
    likeliest = np.argpartition(logits, -count)[-count:].tolist() if count else []
    return {each: float(shifted[each]) - log_sum for each in (sampled, *likeliest, *scoring.tokens)}
