"""Convolutions and delta rules in torch, on one segment's rows and its part of the state.

Each returns its output, and the state as it is after the first `num_kept` rows.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.contract import DeltaRule

_LENGTH_EPSILON = 1e-6


def convolve(rows: Tensor, state: Tensor, num_kept: int, taps: Tensor) -> tuple[Tensor, Tensor]:
    """`taps` is [tap, column]."""
    inputs = torch.cat([state.view(-1, rows.shape[1]), rows])
    output = (inputs.unfold(0, len(taps), 1) * taps.T).sum(2)
    return output, inputs[num_kept : num_kept + len(taps) - 1].flatten()


def apply_delta_rule(
    rows: Tensor, state: Tensor, num_kept: int, rule: DeltaRule, decays: Tensor
) -> tuple[Tensor, Tensor]:
    """`rows` has the gates after the values. The output is [rows, value heads, value_dim]."""
    heads = rule.num_value_heads
    queries, keys, values, writing, decay = rows.split_with_sizes([*rule.widths, heads, heads], 1)
    queries, keys = (_unit_heads(each, rule) for each in (queries, keys))
    biases, rates = decays.view(2, heads)
    shares_kept = torch.exp(-rates * functional.softplus(decay + biases))[..., None, None]
    values, writing = values.unflatten(1, (heads, 1, -1)), writing.sigmoid()[..., None, None]
    memory = state[: heads * rule.key_dim * rule.value_dim].view(heads, rule.key_dim, -1)
    outputs = []
    for row, key in enumerate(keys):
        memory = memory * shares_kept[row]
        memory.addcmul_(key.transpose(1, 2), (values[row] - key @ memory) * writing[row])
        outputs.append(queries[row] @ memory)
        if row + 1 == num_kept:
            state = memory.flatten()
    return torch.stack(outputs)[:, :, 0] * rule.key_dim**-0.5, state


def _unit_heads(rows: Tensor, rule: DeltaRule) -> Tensor:
    """Return [rows, value heads, 1, key_dim], each of length 1."""
    heads = rows.unflatten(1, (rule.num_key_heads, 1, -1))
    heads = heads * torch.rsqrt(heads.square().sum(-1, keepdim=True) + _LENGTH_EPSILON)
    return heads.repeat_interleave(rule.num_value_heads // rule.num_key_heads, dim=1)
