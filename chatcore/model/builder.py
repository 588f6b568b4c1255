"""Makes the usual parts of a layer from a config, and gives each its place in the caches."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedConfig

from chatcore.errors import UnsupportedError
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.layers import Architecture, Attention, Branch, Convolution, Layer
from chatcore.model.rope import read_rope
from chatcore.model.specs import MatrixSpec, Part, VectorSpec
from chatcore_kernels.contract import Activation, ModelShape

_ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu"}


class Heads(NamedTuple):
    num_heads: int
    num_kv_heads: int
    head_dim: int

    @property
    def queries(self) -> int:
        return self.num_heads * self.head_dim

    @property
    def keys(self) -> int:
        return self.num_kv_heads * self.head_dim


class Builder:
    """Modules have Llama's names, unless a family gives others."""

    def __init__(
        self,
        config: PreTrainedConfig,
        *,
        activation: str | None = None,
        epsilon: float | None = None,
        score_scale: float | None = None,
        norms_add_one: bool = False,
        has_partial_rope: bool = False,
        normalises_values: bool = False,
    ) -> None:
        self.config = config
        self.hidden = config.hidden_size
        activation = activation or config.hidden_act
        if activation not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {activation!r}")
        self._common: dict[str, Any] = {
            "vocab_size": config.vocab_size,
            "norm_epsilon": config.rms_norm_eps if epsilon is None else epsilon,
            "activation": _ACTIVATIONS[activation],
            "normalises_values": normalises_values,
        }
        self._score_scale = score_scale
        self._norms_add_one = norms_add_one
        self._has_partial_rope = has_partial_rope
        self._layer_types = getattr(config, "layer_types", None) or []
        window = getattr(config, "sliding_window", None)
        self._window = min(window or config.max_position_embeddings, config.max_position_embeddings)
        # Where every layer has the window, all KV is paged: a ring would be most of the cache, and
        # would be copied for each request where pages are shared.
        self._has_rings = {"sliding_attention", "full_attention"} <= set(self._layer_types) and (
            self._window < config.max_position_embeddings
            or "full_attention" in self.config.rope_parameters
        )
        self._shapes: dict[bool, ModelShape] = {}  # The key says whether it is that of the rings.
        self._num_cached: Counter[bool] = Counter()
        self._state_floats = 0

    def vector(self, module: str, width: int, factor: float = 1.0) -> VectorSpec:
        return VectorSpec(lambda it: it.read(f"{module}.weight", width).float() * factor)

    def norm(self, module: str, width: int | None = None) -> VectorSpec:
        plain = self.vector(module, width or self.hidden)
        return VectorSpec(lambda it: plain.read(it) + 1) if self._norms_add_one else plain

    def stack(self, module: str, width: int, **heights: int) -> MatrixSpec:
        return MatrixSpec(tuple(Part(f"{module}.{n}", (h, width)) for n, h in heights.items()))

    def heads(self, index: int) -> Heads:
        config = self.config
        if config.is_heterogeneous:
            config = config.per_layer_config[index]
        head_dim = getattr(config, "head_dim", None) or self.hidden // config.num_attention_heads
        return Heads(config.num_attention_heads, config.num_key_value_heads, head_dim)

    def attention(
        self, index: int, head_norms: tuple[str, str] | None = None, writes: bool = True
    ) -> Attention:
        """One that does not write reads the KV of the latest one of its kind that does."""
        kind = self._layer_types[index] if self._layer_types else "sliding_attention"
        in_ring = self._has_rings and kind == "sliding_attention"
        if in_ring not in self._shapes:
            self._shapes[in_ring] = self._shape(self.heads(index), kind, in_ring)
        self._num_cached[in_ring] += writes
        attention = Attention(self._num_cached[in_ring] - 1, in_ring)
        if not head_norms:
            return attention
        query, key = (
            self.norm(f"model.layers.{index}.self_attn.{name}", self._shapes[in_ring].head_dim)
            for name in head_norms
        )
        return replace(attention, query_norm=query, key_norm=key if writes else None)

    def attention_branch(
        self, index: int, norm: str = "input_layernorm", out: str = "o_proj"
    ) -> Branch:
        heads, module = self.heads(index), f"model.layers.{index}.self_attn"
        qkv = {"q_proj": heads.queries, "k_proj": heads.keys, "v_proj": heads.keys}
        return Branch(
            self.norm(f"model.layers.{index}.{norm}"),
            self.stack(module, self.hidden, **qkv),
            self.stack(module, heads.queries, **{out: self.hidden}),
        )

    def mlp(
        self, index: int, norm: str = "post_attention_layernorm", width: int | None = None
    ) -> Branch:
        module, width = f"model.layers.{index}.mlp", width or self.config.intermediate_size
        return Branch(
            self.norm(f"model.layers.{index}.{norm}"),
            replace(self.stack(module, self.hidden, gate_proj=width, up_proj=width), role="gated"),
            self.stack(module, width, down_proj=self.hidden),
        )

    def layer(self, index: int, head_norms: tuple[str, str] | None = None) -> Layer:
        return Layer(
            self.attention(index, head_norms), self.attention_branch(index), self.mlp(index)
        )

    def convolution(self, module: str, width: int, num_taps: int) -> Convolution:
        def read_bias(checkpoint: Checkpoint) -> torch.Tensor:
            name = f"{module}.bias"
            return checkpoint.read(name, width) if name in checkpoint else torch.zeros(width)

        taps = VectorSpec(
            lambda it: it.read(f"{module}.weight", width, 1, num_taps)[:, 0].T.flatten()
        )
        offset = self.reserve_state((num_taps - 1) * width)
        return Convolution(width, num_taps, taps, VectorSpec(read_bias), offset)

    def reserve_state(self, num_floats: int) -> int:
        """Return where they begin."""
        self._state_floats += num_floats
        return self._state_floats - num_floats

    def finish(self, layers: list[Layer], final_norm: str = "model.norm") -> Architecture:
        if False not in self._shapes:
            raise UnsupportedError("no attention layer")
        shape, num_layers, ring = self._shapes[False], self._num_cached[False], None
        if self._has_rings:
            ring = replace(self._shapes[True], num_layers=self._num_cached[True])
            # A block must hold a ring's page, whose heads have up to 16 bytes of scales each.
            if (ring.num_kv_heads, ring.head_dim) != (shape.num_kv_heads, shape.head_dim):
                page = ring.num_kv_heads * (ring.head_dim + 16)
                num_layers = max(num_layers, -(-page // (shape.num_kv_heads * shape.head_dim)))
        shape = replace(shape, num_layers=num_layers, ring=ring, state_floats=self._state_floats)
        table = self.stack("model", self.hidden, embed_tokens=shape.vocab_size)
        return Architecture(
            shape, replace(table, role="embeddings"), tuple(layers), self.norm(final_norm)
        )

    def _shape(self, heads: Heads, kind: str, in_ring: bool) -> ModelShape:
        is_windowed = (
            kind == "sliding_attention" and self._window < self.config.max_position_embeddings
        )
        rope = read_rope(
            self.config,
            kind if kind in self.config.rope_parameters else None,
            heads.head_dim,
            self._has_partial_rope,
        )
        return ModelShape(
            num_layers=0,
            **heads._asdict(),
            **rope._asdict(),
            score_gain=self._score_scale * heads.head_dim**0.5 if self._score_scale else 1.0,
            window=self._window if in_ring or is_windowed else None,
            **self._common,
        )
