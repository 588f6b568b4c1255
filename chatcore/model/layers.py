"""The parts that families build their layers from."""

from __future__ import annotations

from dataclasses import dataclass

from transformers import PreTrainedConfig


@dataclass(frozen=True)
class AttentionLayer:
    """Causal attention and then a gated MLP, each after an RMSNorm. It caches every token's KV."""

    rotates: bool = True
    has_head_norms: bool = False
    window: int | None = None  # With a window, only the KV of so many last tokens is needed.


def declared_windows(config: PreTrainedConfig) -> list[int | None]:
    """Each layer's sliding window, in a family whose config lists the types of its layers."""
    return [
        config.sliding_window if kind == "sliding_attention" else None
        for kind in config.layer_types
    ]
