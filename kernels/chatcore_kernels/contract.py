"""What every back end provides, and the plain data that it is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, device, dtype

from chatcore_kernels.batch import Segment
from chatcore_kernels.formats import NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix

# Each back end has its own forms of these, which the decoder only passes along.
Matrix = Any
Vector = Any
Rows = Any


@dataclass(frozen=True)
class ModelShape:
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    vocab_size: int
    norm_epsilon: float
    rope_frequencies: Tensor  # [head_dim / 2]


class Operations(Protocol):
    """The parts of a forward pass, over one flat batch with a row for each token."""

    def embed(self, table: Matrix) -> Rows:
        """The embeddings of the batch's tokens."""

    def project(self, rows: Rows, norm: Vector, matrix: Matrix) -> Rows:
        """RMSNorm, then the product; for a gated matrix, silu(gate) * up."""

    def add_projection(self, residual: Rows, rows: Rows, matrix: Matrix) -> Rows:
        """`residual` plus the product. `residual` may be overwritten."""

    def attend(
        self, qkv: Rows, layer: int, rotates: bool, query_norm: Vector, key_norm: Vector
    ) -> Rows:
        """Head norms (unless None), RoPE, the KV write, then causal attention."""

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

        A block holds its layers in order, and what was never written may be NaN.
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
