"""Samples all of a step's rows at once where the logits are, so that only token ids come back.

It gives the tokens that `sampler.py` gives, which is the faster on a CPU.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chatcore.engine.sampling import sampler
from chatcore.engine.sequence import Sequence

_NOT_A_NUMBER = -1


class _Row(NamedTuple):
    """The position after a sequence and `guesses`, as if they had all been accepted."""

    sequence: Sequence
    guesses: list[int]


def sample_step(logits: Tensor, drafts: dict[Sequence, list[int]]) -> dict[Sequence, list[int]]:
    """`logits` has 1 + draft rows for each sequence, and may be overwritten."""
    rows = [_Row(each, draft[:n]) for each, draft in drafts.items() for n in range(len(draft) + 1)]
    _penalise(logits, rows)
    highest, tokens = logits.max(dim=1)
    if any(sequence.request.sampling.temperature for sequence in drafts):
        tokens = _draw(logits, highest, tokens, rows)
    samples = tokens.where(highest.isfinite(), _NOT_A_NUMBER).tolist()

    new_tokens: dict[Sequence, list[int]] = {sequence: [] for sequence in drafts}
    for (sequence, guesses), token in zip(rows, samples, strict=True):
        if new_tokens[sequence] == guesses:
            if token == _NOT_A_NUMBER:
                raise FloatingPointError(sampler.NOT_A_NUMBER)
            new_tokens[sequence].append(token)
    return new_tokens


def _penalise(logits: Tensor, rows: list[_Row]) -> None:
    entries = [
        np.stack(np.broadcast_arrays(index, *penalties))
        for index, row in enumerate(rows)
        if (penalties := sampler.penalties(*row))
    ]
    if entries:
        table = torch.from_numpy(np.concatenate(entries, axis=1))
        indexes, tokens, factors, amounts = table.to(logits.device, non_blocking=True)
        places = indexes.long(), tokens.long()
        values = logits[places].double()
        logits[places] = (
            torch.where(values > 0, values / factors, values * factors) - amounts
        ).float()


def _draw(logits: Tensor, highest: Tensor, likeliest: Tensor, rows: list[_Row]) -> Tensor:
    size = logits.shape[1]
    options = [row.sequence.request.sampling for row in rows]
    table = [
        (
            each.temperature,
            min(each.top_k or size, size),
            each.top_p,
            each.min_p,
            sampler.draw(*row),
        )
        for each, row in zip(options, rows, strict=True)
    ]
    columns = torch.tensor(table, dtype=torch.float64).to(logits.device, non_blocking=True)
    temperature, top_k, top_p, floor, draw = columns.split(1, dim=1)
    is_greedy = temperature == 0

    def weigh(values: Tensor) -> Tensor:
        return ((values.double() - highest[:, None]) / temperature.masked_fill(is_greedy, 1)).exp()

    if any(each.temperature and (each.top_k or each.top_p < 1) for each in options):
        ranked = weigh(logits.sort(dim=1, descending=True).values)
        top_k_floor = ranked.gather(1, top_k.long() - 1)
        top_p_floor = ranked.gather(1, _reach(ranked * (ranked >= top_k_floor), top_p))
        floor = floor.maximum(top_k_floor).maximum(top_p_floor * (top_p < 1))
    weights = weigh(logits)
    return likeliest.where(is_greedy[:, 0], _reach(weights * (weights >= floor), draw)[:, 0])


def _reach(weights: Tensor, shares: Tensor) -> Tensor:
    """The first index at which each row adds up to its share. In range even for NaN."""
    cumulative = weights.cumsum(dim=1)
    found = torch.searchsorted(cumulative, shares * cumulative[:, -1:])
    return found.clamp(max=weights.shape[1] - 1)
