"""Reads a model's configuration, and refuses what the decoder does not implement."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from chatcore.errors import ModelError, UnsupportedError
from chatcore.model.families import FAMILIES, WITH_TOWERS
from chatcore.model.layers import Architecture, Attention
from chatcore.model.specs import MatrixSpec, specs_in
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.cpu.gguf import BLOCK_TYPES

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


@dataclass(frozen=True)
class ModelConfig:
    architecture: Architecture
    window: int
    ties_embeddings: bool
    end_tokens: frozenset[int]
    generation: dict[str, Any]  # This is generation_config.json.
    gguf_types: dict[str, int]  # A GGUF file has so many weights of each type.

    @property
    def shape(self) -> ModelShape:
        return self.architecture.shape

    @property
    def hidden_size(self) -> int:
        return self.architecture.embeddings.width

    @property
    def num_weights(self) -> int:
        head = 0 if self.ties_embeddings else self.architecture.embeddings.num_weights
        return head + sum(each.num_weights for each in self._matrices)

    @property
    def has_blocks(self) -> bool:
        """Whether the weights are those of a quantised GGUF file."""
        return bool(self.gguf_types.keys() - {"F32", "F16", "BF16"})

    @property
    def bytes_as_blocks(self) -> int:
        """The kernels read some types as they are, and take the others as Q8_0."""
        kinds = (
            (BLOCK_TYPES.get(name, BLOCK_TYPES["Q8_0"]), n) for name, n in self.gguf_types.items()
        )
        return sum(count * kind.num_bytes // kind.num_inputs for kind, count in kinds)

    def operations(self, context: int) -> int:
        """Count the layers' work for a token that attends to `context`. A multiply-add is two."""
        attention = sum(
            2 * min(context, each.window or context) * each.num_heads * each.head_dim
            for each in self._attention_shapes
        )
        return 2 * (self._num_multiplied + attention)

    @cached_property
    def _matrices(self) -> list[MatrixSpec]:
        return [each for each in specs_in(self.architecture) if isinstance(each, MatrixSpec)]

    @cached_property
    def _num_multiplied(self) -> int:
        return sum(each.num_weights for each in self._matrices if each.role != "embeddings")

    @cached_property
    def _attention_shapes(self) -> list[ModelShape]:
        mixers, ring = (layer.mixer for layer in self.architecture.layers), self.shape.ring
        attentions = (each for each in mixers if isinstance(each, Attention))
        return [ring if ring and each.in_ring else self.shape for each in attentions]


def read_config(folder: Path) -> ModelConfig:
    _require_family(_read_json(folder / "config.json"))
    try:
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its validators raise many kinds.
        raise ModelError(f"The model's config.json is invalid: {error}") from error
    _require_text_generator(whole)
    config = whole.get_text_config()
    if config.model_type not in FAMILIES:
        raise _unknown_family(config.model_type)
    path = folder / "generation_config.json"
    generation = _read_json(path) if path.is_file() else {}
    ends = config.eos_token_id, getattr(whole, "eos_token_id", None), generation.get("eos_token_id")
    return ModelConfig(
        architecture=FAMILIES[config.model_type](config),
        window=config.max_position_embeddings,
        ties_embeddings=getattr(whole, "tie_word_embeddings", config.tie_word_embeddings),
        end_tokens=frozenset().union(*map(_token_set, ends)),
        generation=generation,
        gguf_types=getattr(whole, "gguf_types", {}),
    )


def _require_family(stated: dict[str, Any]) -> None:
    """Check the JSON itself, since transformers may not know the family either."""
    family, text = stated.get("model_type"), stated.get("text_config")
    settings = stated | (text if isinstance(text, dict) else {})
    if settings.get("enable_moe_block", any(map(settings.get, _EXPERT_COUNTS))):
        raise ModelError(f"The model, a {family!r}, is a mixture of experts. Those do not run.")
    if family not in (*FAMILIES, *WITH_TOWERS):
        raise _unknown_family(family)


def _unknown_family(family: object) -> ModelError:
    return ModelError(
        f"The model's architecture, {family!r}, is not supported. Supported: {', '.join(FAMILIES)}."
    )


def _require_text_generator(config: PreTrainedConfig) -> None:
    """Some models borrow a family's `model_type` for code of their own, which their name shows."""
    family = config.model_type.removesuffix("_text").replace("_", "")
    for name in config.architectures or ():
        known = f"{family}for(causallm|conditionalgeneration)"
        if not re.fullmatch(known, name.lower().replace("_", "")):
            raise UnsupportedError(f"the architecture {name}")
    if getattr(config, "quantization_config", None):
        raise UnsupportedError("quantised weights")


def _token_set(ids: int | list[int] | None) -> frozenset[int]:
    return frozenset([ids] if isinstance(ids, int) else ids or ())


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"The model's {path.name} cannot be read: {error}") from error
