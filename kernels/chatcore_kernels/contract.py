"""What every back end provides, and the plain data that it is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from torch import Tensor, device, dtype

from chatcore_kernels.batch import Segment
from chatcore_kernels.formats import NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix

# Each back end has its own forms of these, which the decoder only passes along.
Matrix = Any
Vector = Any
Rows = Any
Activation = Literal["silu", "gelu", "sigmoid", "identity"]  # The GELU is its tanh form.


class LongRope(NamedTuple):
    """A sequence longer than `after` has these frequencies at all of its positions."""

    after: int
    frequencies: Tensor


@dataclass(frozen=True)
class ModelShape:
    """What all layers of a model have in common. The heads are those of its paged layers."""

    num_layers: int  # A block holds the KV of so many layers.
    num_heads: int
    num_kv_heads: int
    head_dim: int
    vocab_size: int
    norm_epsilon: float
    rope_frequencies: Tensor  # With fewer than head_dim / 2, the rest of a head is not rotated.
    rope_scale: float = 1.0
    long_rope: LongRope | None = None
    score_gain: float = 1.0  # Scores are multiplied by this, over the root of head_dim.
    window: int | None = None  # A query sees so many keys at most, its own included.
    normalises_values: bool = False
    activation: Activation = "silu"  # Gated matrices use this.
    # The next two are a sequence's state, whose size is fixed. See state.py.
    ring: ModelShape | None = None  # These layers keep only their window's KV.
    state_floats: int = 0  # Convolutions and delta rules keep so many numbers.


class DeltaRule(NamedTuple):
    """The heads of a gated delta layer (Yang and others, 2024)."""

    num_key_heads: int
    num_value_heads: int
    key_dim: int
    value_dim: int

    @property
    def widths(self) -> list[int]:
        """Those of the queries, the keys and the values."""
        keys = self.num_key_heads * self.key_dim
        return [keys, keys, self.num_value_heads * self.value_dim]

    @property
    def state_floats(self) -> int:
        return self.num_value_heads * self.key_dim * (self.value_dim + -self.value_dim % 32)


class Operations(Protocol):
    """The parts of a forward pass, over one flat batch with a row for each token."""

    def embed(self, table: Matrix) -> Rows:
        """The embeddings of the batch's tokens."""

    def project(self, rows: Rows, norm: Vector, matrix: Matrix) -> Rows:
        """RMSNorm (unless None), then the product; for a gated matrix, activation(gate) * up."""

    def add_projection(self, residual: Rows, rows: Rows, matrix: Matrix) -> Rows:
        """`residual` plus the product. `residual` may be overwritten."""

    def attend(
        self,
        qkv: Rows,
        layer: int,
        rotates: bool,
        query_norm: Vector,
        key_norm: Vector,
        in_ring: bool = False,
    ) -> Rows:
        """Head norms (unless None), RoPE, the KV write, then causal attention.

        Rows that hold queries alone write nothing, and read what the layer has from this step.
        """

    def convolve(self, rows: Rows, num_taps: int, taps: Vector, bias: Vector, offset: int) -> Rows:
        """A causal convolution of each column, by `taps` [tap, column] with the newest last.

        The earlier rows are kept in the state's floats, from `offset` on.
        """

    def apply_delta_rule(
        self, qkv: Rows, gates: Rows, rule: DeltaRule, decays: Vector, norm: Vector, offset: int
    ) -> Rows:
        """Update each head's memory, query it, and apply RMSNorm to what it gives.

        `gates` has each value head's logit of writing, and then of decay. `decays` has each
        head's bias for the latter, and then its rate.
        """

    def add_normalised(self, residual: Rows, rows: Rows, norm: Vector) -> Rows:
        """`residual` plus the RMSNorm of `rows`. `residual` may be overwritten."""

    def gate(self, gates: Rows, rows: Rows, activation: Activation) -> Rows:
        """activation(gates) * rows."""

    def scale(self, rows: Rows, factor: float) -> Rows:
        """A copy of the rows, times `factor`."""

    def cap(self, rows: Rows, limit: float) -> Rows:
        """limit * tanh(rows / limit)."""

    def columns(self, rows: Rows, start: int, width: int) -> Rows:
        """A part of each row."""

    def keep_sampled(self, rows: Rows) -> Rows:
        """The rows whose logits are wanted."""


Forward = Callable[[Operations], Rows]
Program = Callable[[list[Segment]], Tensor]


class Backend(Protocol):
    name: str
    device: device
    is_gpu: bool  # Its logits are sampled, and its blocks swapped, as a GPU's.
    weights: NumberFormat
    kv_format: NumberFormat
    kv_dtype: dtype  # The pool is a tensor of this type, whatever its bits mean.
    arithmetic: str  # Back ends with the same text compute the same KV, up to the order of sums.

    def matrix(self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None) -> Matrix:
        """Take in `weight` [outputs, inputs] and `bias` [outputs], keeping no reference to them.

        A matrix that is quantised already is used as it is, and may be kept.
        """

    def gated_matrix(self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None) -> Matrix:
        """Like `matrix`, for the gate's rows stacked on those of the up projection."""

    def vector(self, weight: Tensor) -> Vector:
        """Take in a norm's weights."""

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """For each element of one layer of a block, the offset of the token that it belongs to."""

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        """Bind a forward pass to the pool `kv` [blocks, block_elements].

        A block holds its layers in order, and what was never written may be NaN. A sequence's
        state blocks must begin as zeros.
        The program returns float32 logits [sampled rows, vocabulary], valid until its next
        call, and is for one thread at a time.
        """


def block_elements(backend: Backend, shape: ModelShape) -> int:
    return shape.num_layers * len(backend.kv_layout(shape))


def block_bytes(backend: Backend, shape: ModelShape) -> int:
    return block_elements(backend, shape) * backend.kv_dtype.itemsize


def require_matching_pool(backend: Backend, shape: ModelShape, kv: Tensor) -> None:
    if (
        kv.shape[1] != block_elements(backend, shape)
        or kv.dtype != backend.kv_dtype
        or not kv.is_contiguous()
    ):
        raise ValueError("the KV pool does not match the model")
