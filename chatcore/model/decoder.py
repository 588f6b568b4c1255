"""The decoder of every supported family, written once for all back ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from chatcore.errors import ModelError
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore_kernels.contract import Backend, Matrix, Operations, Rows, Vector
from chatcore_kernels.quantised import QuantisedMatrix


class MatrixSpec(NamedTuple):
    """One matrix of the decoder: some modules of the checkpoint, stacked."""

    heights: dict[str, int]
    width: int
    role: Literal["embeddings", "head", "plain", "gated"] = "plain"

    @property
    def name(self) -> str:
        return f"{self.role} {next(iter(self.heights))}"

    def read(self, checkpoint: Checkpoint) -> Tensor:
        weights = {f"{name}.weight": height for name, height in self.heights.items()}
        return checkpoint.read_stacked(weights, self.width)


WeightSource = Callable[[MatrixSpec], Tensor | QuantisedMatrix]


class Decoder:
    def __init__(
        self,
        config: ModelConfig,
        checkpoint: Checkpoint,
        backend: Backend,
        source: WeightSource | None = None,
    ) -> None:
        """Matrices come from `source` if there is one, and all else from the checkpoint."""
        self.config = config
        self.backend = backend
        self._checkpoint = checkpoint
        self._source = source or (lambda spec: spec.read(checkpoint))
        if f"model.layers.{config.shape.num_layers}.input_layernorm.weight" in checkpoint:
            raise ModelError("The model's weights have more layers than its config.json says.")
        size = config.shape.vocab_size, config.hidden_size
        table = MatrixSpec({"model.embed_tokens": size[0]}, size[1], "embeddings")
        head = MatrixSpec({"lm_head": size[0]}, size[1], "head")
        if config.ties_embeddings and "lm_head.weight" not in checkpoint:
            head = table._replace(role="head")
        self._embeddings = self._head = self._matrix(table)
        # A quantised head is rounded for its inputs, and so differs from the table that it is tied to.
        if source or not (head.heights == table.heights or _are_equal(head, table, checkpoint)):
            self._head = self._matrix(head)
        self._final_norm = self._vector("model.norm", config.hidden_size)
        self._layers = [self._layer(index) for index in range(config.shape.num_layers)]

    def forward(self, operations: Operations) -> Rows:
        hidden = operations.embed(self._embeddings)
        for index, layer in enumerate(self._layers):
            qkv = operations.project(hidden, layer.attention_norm, layer.qkv)
            attended = operations.attend(
                qkv, index, layer.rotates, layer.query_norm, layer.key_norm
            )
            if layer is self._layers[-1]:
                # All KV is written by now, so the rest matters only to rows that are sampled.
                hidden = operations.keep_sampled(hidden)
                attended = operations.keep_sampled(attended)
            hidden = operations.add_projection(hidden, attended, layer.attention_output)
            gated = operations.project(hidden, layer.mlp_norm, layer.gate_up)
            hidden = operations.add_projection(hidden, gated, layer.down)
        return operations.project(hidden, self._final_norm, self._head)

    def _layer(self, index: int) -> _Layer:
        config, layer, prefix = self.config, self.config.layers[index], f"model.layers.{index}"
        hidden, inner, head_dim = (
            config.hidden_size,
            config.intermediate_size,
            config.shape.head_dim,
        )
        queries, keys = config.shape.num_heads * head_dim, config.shape.num_kv_heads * head_dim

        def stack(module: str, width: int, **heights: int) -> Matrix:
            named = {f"{prefix}.{module}.{name}": height for name, height in heights.items()}
            return self._matrix(
                MatrixSpec(named, width, "gated" if "up_proj" in heights else "plain")
            )

        def head_norm(name: str) -> Vector:
            return (
                self._vector(f"{prefix}.self_attn.{name}", head_dim)
                if layer.has_head_norms
                else None
            )

        return _Layer(
            rotates=layer.rotates,
            attention_norm=self._vector(f"{prefix}.input_layernorm", hidden),
            qkv=stack("self_attn", hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            query_norm=head_norm("q_norm"),
            key_norm=head_norm("k_norm"),
            attention_output=stack("self_attn", queries, o_proj=hidden),
            mlp_norm=self._vector(f"{prefix}.post_attention_layernorm", hidden),
            gate_up=stack("mlp", hidden, gate_proj=inner, up_proj=inner),
            down=stack("mlp", inner, down_proj=hidden),
        )

    def _matrix(self, spec: MatrixSpec) -> Matrix:
        checkpoint, bias = self._checkpoint, None
        # Qwen2 has biases that its config does not mention.
        if any(f"{name}.bias" in checkpoint for name in spec.heights):
            bias = torch.cat([checkpoint.read(f"{n}.bias", h) for n, h in spec.heights.items()])
        take = self.backend.gated_matrix if spec.role == "gated" else self.backend.matrix
        return take(self._source(spec), bias)

    def _vector(self, module: str, width: int) -> Vector:
        return self.backend.vector(self._checkpoint.read(f"{module}.weight", width))


class _Layer(NamedTuple):
    rotates: bool
    attention_norm: Vector
    qkv: Matrix
    query_norm: Vector
    key_norm: Vector
    attention_output: Matrix
    mlp_norm: Vector
    gate_up: Matrix
    down: Matrix


def _are_equal(first: MatrixSpec, second: MatrixSpec, checkpoint: Checkpoint) -> bool:
    return torch.equal(first.read(checkpoint), second.read(checkpoint))
