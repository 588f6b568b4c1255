"""Loads an architecture's weights into a back end, and is its forward pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch

from chatcore.errors import ModelError
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore.model.layers import Layer
from chatcore.model.specs import MatrixSpec, Spec, VectorSpec, Weights, specs_in
from chatcore_kernels.contract import Backend, Matrix, Operations, Rows
from chatcore_kernels.formats import GGUF

WeightSource = Callable[[MatrixSpec], Matrix]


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
        self._model = model = config.architecture
        if checkpoint.has_module(f"model.layers.{len(model.layers)}"):
            raise ModelError("The model's weights have more layers than its config.json says.")
        self._weights: Weights = {spec: self._load(spec) for spec in specs_in(model)} | {None: None}
        table = model.embeddings
        is_tied = config.ties_embeddings and "lm_head.weight" not in checkpoint
        parts = table.parts if is_tied else (table.parts[0]._replace(module="lm_head"),)
        head = replace(table, parts=parts, role="head")
        if source:
            # A head that Chatcore quantises is rounded for its inputs, and so differs from its table.
            is_same = is_tied and backend.weights == GGUF
        else:
            is_same = is_tied or torch.equal(head.read(checkpoint), table.read(checkpoint))
        self._head = self._weights[table] if is_same else self._load(head)

    def forward(self, operations: Operations) -> Rows:
        model, weights = self._model, self._weights
        hidden = embedded = operations.embed(weights[model.embeddings])
        if model.embedding_scale != 1:
            hidden = operations.scale(embedded, model.embedding_scale)
        for layer in model.layers:
            hidden = self._run_layer(operations, layer, hidden, embedded)
        logits = operations.project(hidden, weights[model.final_norm], self._head)
        return operations.cap(logits, model.logit_cap) if model.logit_cap else logits

    def _run_layer(
        self, operations: Operations, layer: Layer, hidden: Rows, embedded: Rows
    ) -> Rows:
        weights, is_last = self._weights, layer is self._model.layers[-1]

        # All that is cached is written by the last mixer, so the rest matters to sampled rows alone.
        def needed(rows: Rows) -> Rows:
            return operations.keep_sampled(rows) if is_last else rows

        mixed = layer.mixer.mix(
            operations, weights, layer.mixing.leave(operations, weights, hidden)
        )
        hidden = layer.mixing.join(operations, weights, needed(hidden), needed(mixed))
        gated = layer.mlp.leave(operations, weights, hidden)
        hidden = layer.mlp.join(operations, weights, hidden, gated)
        if own := layer.embedding:
            rows = needed(own.look_up(operations, weights, embedded))
            gates = own.branch.leave(operations, weights, hidden)
            gated = operations.gate(gates, rows, self._model.shape.activation)
            hidden = own.branch.join(operations, weights, hidden, gated)
        return operations.scale(hidden, weights[layer.scale]) if layer.scale else hidden

    def _load(self, spec: Spec) -> object:
        checkpoint, backend = self._checkpoint, self.backend
        if isinstance(spec, MatrixSpec):
            take = backend.gated_matrix if spec.role == "gated" else backend.matrix
            return take(self._source(spec), spec.read_bias(checkpoint))
        if isinstance(spec, VectorSpec):
            return backend.vector(spec.read(checkpoint))
        return float(checkpoint.read(spec.name, 1))
