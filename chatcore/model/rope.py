"""Reads a config's rotary position embedding."""

from __future__ import annotations

from typing import NamedTuple

import torch
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from chatcore.errors import UnsupportedError
from chatcore_kernels.contract import LongRope

# The dynamic type is missing: its frequencies change with every length, so no KV could be kept.
_TYPES = ("default", "linear", "llama3", "yarn", "longrope", "proportional")


class Rope(NamedTuple):
    rope_frequencies: torch.Tensor
    rope_scale: float = 1.0
    long_rope: LongRope | None = None


def read_rope(
    config: PreTrainedConfig, layer_type: str | None, head_dim: int, may_be_partial: bool
) -> Rope:
    """`layer_type` is given where each type of layer has a RoPE of its own."""
    rope = config.rope_parameters[layer_type] if layer_type else config.rope_parameters
    kind, share = rope.get("rope_type"), rope.get("partial_rotary_factor", 1)
    if kind not in _TYPES:
        raise UnsupportedError(f"the RoPE type {kind!r}")
    if share != 1 and not may_be_partial:
        raise UnsupportedError("RoPE on a part of each head (partial_rotary_factor)")
    if kind == "default":  # transformers has a shared function for each other type.
        rotated = int(head_dim * share)
        return Rope(1.0 / rope["rope_theta"] ** (torch.arange(0, rotated, 2) / rotated))
    usual = Rope(*ROPE_INIT_FUNCTIONS[kind](config, layer_type=layer_type))
    after = rope.get("original_max_position_embeddings")
    if kind != "longrope" or after >= config.max_position_embeddings:
        return usual
    long, _ = ROPE_INIT_FUNCTIONS[kind](config, seq_len=after + 1, layer_type=layer_type)
    return usual._replace(long_rope=LongRope(after, long))
