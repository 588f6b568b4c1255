"""The parts that families build their layers from. Each is written once for all back ends."""

from __future__ import annotations

from dataclasses import dataclass

from chatcore.model.specs import MatrixSpec, NumberSpec, VectorSpec, Weights
from chatcore_kernels.contract import DeltaRule, ModelShape, Operations, Rows


@dataclass(frozen=True)
class Attention:
    """It caches all KV or, `in_ring`, that of its window. With queries alone it caches nothing."""

    cache_layer: int
    in_ring: bool = False
    rotates: bool = True
    query_norm: VectorSpec | None = None
    key_norm: VectorSpec | None = None
    gate_columns: tuple[int, int] | None = None  # The start and width of a gate on its output

    def mix(self, operations: Operations, weights: Weights, rows: Rows) -> Rows:
        if self.gate_columns:
            gates = operations.columns(rows, *self.gate_columns)
            rows = operations.columns(rows, 0, self.gate_columns[0])
        norms = weights[self.query_norm], weights[self.key_norm]
        attended = operations.attend(rows, self.cache_layer, self.rotates, *norms, self.in_ring)
        return operations.gate(gates, attended, "sigmoid") if self.gate_columns else attended


@dataclass(frozen=True)
class Convolution:
    """It caches its last few inputs, from `offset` of the state on."""

    width: int
    num_taps: int
    taps: VectorSpec
    bias: VectorSpec
    offset: int

    def apply(self, operations: Operations, weights: Weights, rows: Rows) -> Rows:
        vectors = weights[self.taps], weights[self.bias]
        return operations.convolve(rows, self.num_taps, *vectors, self.offset)


@dataclass(frozen=True)
class ShortConvolution:
    """A convolution between two gates. Its rows are the first gate, the second, and the input."""

    convolution: Convolution

    def mix(self, operations: Operations, weights: Weights, rows: Rows) -> Rows:
        width = self.convolution.width
        before, after, given = (operations.columns(rows, n * width, width) for n in range(3))
        gated = operations.gate(before, given, "identity")
        return operations.gate(
            after, self.convolution.apply(operations, weights, gated), "identity"
        )


@dataclass(frozen=True)
class GatedDelta:
    """It caches a matrix for each head. Its rows are QKV, the output's gate, and the rule's gates."""

    convolution: Convolution
    rule: DeltaRule
    decays: VectorSpec
    norm: VectorSpec
    offset: int

    def mix(self, operations: Operations, weights: Weights, rows: Rows) -> Rows:
        width, values = self.convolution.width, self.rule.widths[2]
        qkv = self.convolution.apply(operations, weights, operations.columns(rows, 0, width))
        recalled = operations.apply_delta_rule(
            operations.gate(qkv, qkv, "sigmoid"),
            operations.columns(rows, width + values, 2 * self.rule.num_value_heads),
            self.rule,
            weights[self.decays],
            weights[self.norm],
            self.offset,
        )
        return operations.gate(operations.columns(rows, width, values), recalled, "silu")


@dataclass(frozen=True)
class Branch:
    """What leads away from the residual stream, and what leads back into it."""

    norm: VectorSpec | None
    into: MatrixSpec
    out: MatrixSpec
    out_norm: VectorSpec | None = None

    def leave(self, operations: Operations, weights: Weights, hidden: Rows) -> Rows:
        return operations.project(hidden, weights[self.norm], weights[self.into])

    def join(self, operations: Operations, weights: Weights, hidden: Rows, rows: Rows) -> Rows:
        if not self.out_norm:
            return operations.add_projection(hidden, rows, weights[self.out])
        product = operations.project(rows, None, weights[self.out])
        return operations.add_normalised(hidden, product, weights[self.out_norm])


@dataclass(frozen=True)
class LayerEmbedding:
    """An input of one layer's own, from the token and its embedding, which the stream gates."""

    table: MatrixSpec
    projection: MatrixSpec
    norm: VectorSpec
    branch: Branch

    def look_up(self, operations: Operations, weights: Weights, embedded: Rows) -> Rows:
        own = operations.scale(operations.embed(weights[self.table]), self.table.width**0.5)
        projected = operations.project(embedded, None, weights[self.projection])
        return operations.scale(
            operations.add_normalised(own, projected, weights[self.norm]), 0.5**0.5
        )


Mixer = Attention | ShortConvolution | GatedDelta


@dataclass(frozen=True)
class Layer:
    mixer: Mixer
    mixing: Branch
    mlp: Branch
    embedding: LayerEmbedding | None = None
    scale: NumberSpec | None = None


@dataclass(frozen=True)
class Architecture:
    shape: ModelShape
    embeddings: MatrixSpec
    layers: tuple[Layer, ...]
    final_norm: VectorSpec
    embedding_scale: float = 1.0
    logit_cap: float | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it needs no more than Llama's operations, which are all that Triton has."""
        shape = self.shape
        return (
            not (shape.ring or shape.state_floats or shape.window or shape.long_rope)
            and (shape.activation, shape.head_dim) == ("silu", 2 * len(shape.rope_frequencies))
            and not any(
                layer.mlp.out_norm or getattr(layer.mixer, "gate_columns", None)
                for layer in self.layers
            )
        )
