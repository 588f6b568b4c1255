"""The decoder of every supported family, written once for all back ends."""

from __future__ import annotations

import torch
from torch import Tensor

from chatcore.errors import ModelError
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore_kernels.contract import Backend, Operations, Rows, Vector


class Decoder:
    def __init__(self, config: ModelConfig, checkpoint: Checkpoint, backend: Backend) -> None:
        self.config = config
        self.backend = backend
        if f"model.layers.{config.shape.num_layers}.input_layernorm.weight" in checkpoint:
            raise ModelError("The model's weights have more layers than its config.json says.")
        table_shape = (config.shape.vocab_size, config.hidden_size)
        table = checkpoint.read("model.embed_tokens.weight", *table_shape)
        self._embeddings = self._head = backend.matrix(table)
        if not config.ties_embeddings or "lm_head.weight" in checkpoint:
            head = checkpoint.read("lm_head.weight", *table_shape)
            if not torch.equal(head, table):
                self._head = backend.matrix(head)
            del head
        del table
        self._final_norm = backend.vector(checkpoint.read("model.norm.weight", config.hidden_size))
        self._layers = [
            _Layer(index, config, checkpoint, backend) for index in range(config.shape.num_layers)
        ]

    def forward(self, operations: Operations) -> Rows:
        hidden = operations.embed(self._embeddings)
        for layer in self._layers:
            qkv = operations.project(hidden, layer.attention_norm, layer.qkv)
            attended = operations.attend(
                qkv, layer.index, layer.rotates, layer.query_norm, layer.key_norm
            )
            if layer is self._layers[-1]:
                # All KV is written by now, so the rest matters only to rows that are sampled.
                hidden, attended = (
                    operations.keep_sampled(hidden),
                    operations.keep_sampled(attended),
                )
            hidden = operations.add_projection(hidden, attended, layer.attention_output)
            gated = operations.project(hidden, layer.mlp_norm, layer.gate_up)
            hidden = operations.add_projection(hidden, gated, layer.down)
        return operations.project(hidden, self._final_norm, self._head)


class _Layer:
    def __init__(
        self, index: int, config: ModelConfig, checkpoint: Checkpoint, backend: Backend
    ) -> None:
        prefix = f"model.layers.{index}"

        def norm(name: str, width: int) -> Vector:
            return backend.vector(checkpoint.read(f"{prefix}.{name}.weight", width))

        def stack(module: str, inputs: int, **outputs: int) -> tuple[Tensor, Tensor | None]:
            parts = {f"{prefix}.{module}.{name}": width for name, width in outputs.items()}
            weight = checkpoint.read_stacked({f"{n}.weight": w for n, w in parts.items()}, inputs)
            # Qwen2 has biases that its config does not mention.
            if not any(f"{name}.bias" in checkpoint for name in parts):
                return weight, None
            return weight, torch.cat([checkpoint.read(f"{n}.bias", w) for n, w in parts.items()])

        hidden, inner, head_dim = (
            config.hidden_size,
            config.intermediate_size,
            config.shape.head_dim,
        )
        queries, keys = config.shape.num_heads * head_dim, config.shape.num_kv_heads * head_dim
        layer = config.layers[index]
        self.index = index
        self.rotates = layer.rotates
        self.attention_norm = norm("input_layernorm", hidden)
        self.qkv = backend.matrix(
            *stack("self_attn", hidden, q_proj=queries, k_proj=keys, v_proj=keys)
        )
        self.query_norm = norm("self_attn.q_norm", head_dim) if layer.has_head_norms else None
        self.key_norm = norm("self_attn.k_norm", head_dim) if layer.has_head_norms else None
        self.attention_output = backend.matrix(*stack("self_attn", queries, o_proj=hidden))
        self.mlp_norm = norm("post_attention_layernorm", hidden)
        self.gate_up = backend.gated_matrix(*stack("mlp", hidden, gate_proj=inner, up_proj=inner))
        self.down = backend.matrix(*stack("mlp", inner, down_proj=hidden))
