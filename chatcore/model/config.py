"""Reads a model's configuration, and refuses what the decoder does not implement."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from chatcore.errors import ModelError
from chatcore.model.families import FAMILIES
from chatcore.model.layers import AttentionLayer
from chatcore_kernels.contract import ModelShape


@dataclass(frozen=True)
class ModelConfig:
    shape: ModelShape
    hidden_size: int
    intermediate_size: int
    window: int
    layers: tuple[AttentionLayer, ...]
    ties_embeddings: bool
    end_tokens: frozenset[int]

    @property
    def num_weights(self) -> int:
        tables = 1 if self.ties_embeddings else 2
        return self._num_layer_weights + tables * self.shape.vocab_size * self.hidden_size

    def operations(self, context: int) -> int:
        """Count the layers' work for a token that attends to `context`. A multiply-add is two."""
        shape = self.shape
        attention = 2 * context * shape.num_layers * shape.num_heads * shape.head_dim
        return 2 * (self._num_layer_weights + attention)

    @property
    def _num_layer_weights(self) -> int:
        shape = self.shape
        attention = 2 * (shape.num_heads + shape.num_kv_heads) * shape.head_dim
        return shape.num_layers * self.hidden_size * (attention + 3 * self.intermediate_size)


def read_config(folder: Path) -> ModelConfig:
    family = _read_json(folder / "config.json").get("model_type")
    if family not in FAMILIES:
        raise ModelError(
            f"The model's architecture, {family!r}, is not supported. "
            f"Supported: {', '.join(FAMILIES)}."
        )
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its validators raise many kinds.
        raise ModelError(f"The model's config.json is invalid: {error}") from error
    layers = tuple(FAMILIES[family](config))
    if missing := _unsupported_feature(config, layers):
        raise ModelError(f"The model uses {missing}, which is not supported.")

    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    generation = folder / "generation_config.json"
    generation_ends = _read_json(generation).get("eos_token_id") if generation.is_file() else None
    return ModelConfig(
        shape=ModelShape(
            num_layers=len(layers),
            num_heads=config.num_attention_heads,
            num_kv_heads=config.num_key_value_heads,
            head_dim=head_dim,
            vocab_size=config.vocab_size,
            norm_epsilon=config.rms_norm_eps,
            rope_frequencies=_rope_frequencies(config, head_dim),
        ),
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        window=config.max_position_embeddings,
        layers=layers,
        ties_embeddings=config.tie_word_embeddings,
        end_tokens=_token_set(config.eos_token_id) | _token_set(generation_ends),
    )


def _unsupported_feature(
    config: PreTrainedConfig, layers: tuple[AttentionLayer, ...]
) -> str | None:
    rope = config.rope_parameters
    if any(
        name.lower() != f"{config.model_type}forcausallm" for name in config.architectures or ()
    ):
        return f"the architecture {config.architectures}"
    if getattr(config, "quantization_config", None):
        return "quantised weights"
    if config.hidden_act not in ("silu", "swish"):
        return f"the activation {config.hidden_act!r}"
    if rope.get("rope_type") not in ("default", "llama3"):
        return f"the RoPE type {rope.get('rope_type')!r}"
    if rope.get("partial_rotary_factor", 1) != 1:
        return "RoPE on a part of each head (partial_rotary_factor)"
    for window in (layer.window for layer in layers):
        if window and window < config.max_position_embeddings:
            return f"a sliding window ({window} of its {config.max_position_embeddings} positions)"
    return None


def _rope_frequencies(config: PreTrainedConfig, head_dim: int) -> torch.Tensor:
    rope = config.rope_parameters
    if rope["rope_type"] == "default":  # transformers has a shared function for each other type.
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, head_dim, 2) / head_dim)
    return ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)[0]


def _token_set(ids: int | list[int] | None) -> frozenset[int]:
    return frozenset([ids] if isinstance(ids, int) else ids or ())


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"The model's {path.name} cannot be read: {error}") from error
