"""Compares the kernels, as replayed graphs, with the torch reference on the card at hand."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from chatcore_kernels.batch import Segment
from chatcore_kernels.contract import ModelShape, Operations, Program, Rows, block_elements
from chatcore_kernels.formats import FLOAT32
from chatcore_kernels.reference import TorchBackend
from chatcore_kernels.reference_attention import view_pool
from chatcore_kernels.rounding import as_embeddings

_VOCABULARY = 256
_INNER_SIZE = 128
_NUM_BLOCKS = 16
# Of a row's logits. Rounding to bfloat16 gives up to a third of this.
_TOLERANCE = 0.06
_DOCUMENT = [9, 2, 14, 5]
# A prompt, more readers of it than a narrow program takes, a draft, and one token alone
_STEPS = (
    [Segment(list(range(170)), 0, [*_DOCUMENT, 0, 7], 4)],
    [Segment([block] * 3, 128, [*_DOCUMENT, block], 2) for block in (1, 3, 4, 6, 8, 15)],
    [Segment([5, 6], 170, [*_DOCUMENT, 0, 7], 2), Segment([7], 131, [*_DOCUMENT, 15], 1)],
    [Segment([8], 172, [*_DOCUMENT, 0, 7], 1)],
)


class Variant(NamedTuple):
    """What, beside the number format, decides which kernels a model compiles."""

    shape: ModelShape
    hidden_size: int
    has_head_norms: bool


class Trial:
    """Two layers of a model's widths, with the same random weights on every back end."""

    def __init__(self, backend: TorchBackend, variant: Variant) -> None:
        self.shape = replace(variant.shape, num_layers=2, vocab_size=_VOCABULARY)
        size = _NUM_BLOCKS, block_elements(backend, self.shape)
        self.kv = torch.empty(size, dtype=backend.kv_dtype, device=backend.device)
        self.kv.view(torch.uint8).fill_(255)  # This is NaN in floats, and in the scales of int8.
        self.run = _compile(backend, variant._replace(shape=self.shape), self.kv)
        self._backend = backend

    def move_blocks(self) -> Tensor:
        """Gathers a whole and a short block, and returns those that they are scattered to."""
        picks = torch.tensor([[9, 32], [7, 5]], dtype=torch.int32, device=self.kv.device)
        targets = torch.tensor([13, 10], dtype=torch.int32, device=self.kv.device)
        staged = self.kv.new_empty(2, self.kv.shape[1])
        self._backend.gather_blocks(self.kv, self.shape, picks, staged)
        self._backend.scatter_blocks(self.kv, targets, staged)
        numbers, scales = view_pool(self.kv.index_select(0, targets), self.shape)
        return (numbers if scales is None else numbers * scales).flatten(1)


def check(backend: TorchBackend, variant: Variant) -> None:
    """Raises ValueError on a mismatch, and whatever Triton or CUDA raise."""
    trial = Trial(backend, variant)
    quantised = backend.weights if backend.weights.is_quantised else None
    kv_bits = int(backend.kv_format.bits)
    reference = Trial(TorchBackend(FLOAT32, backend.device, quantised, kv_bits), variant)
    for segments in _STEPS:
        _compare(trial.run(segments), reference.run(segments), "logits")
    _compare(trial.move_blocks(), reference.move_blocks(), "swapped blocks")


def _compare(found: Tensor, expected: Tensor, what: str) -> None:
    error = float(((found - expected).norm(dim=1) / expected.norm(dim=1)).max())
    if not error < _TOLERANCE:
        raise ValueError(f"their {what} differ from torch's by {error:.0%}")


def _compile(backend: TorchBackend, variant: Variant, kv: Tensor) -> Program:
    shape, hidden = variant.shape, variant.hidden_size
    generator = torch.Generator().manual_seed(0)

    def weight(num_outputs: int, num_inputs: int, gain: float = 1) -> Tensor:
        return torch.randn(num_outputs, num_inputs, generator=generator) * gain / num_inputs**0.5

    def norm(width: int) -> Tensor:
        return backend.vector(0.9 + 0.6 * torch.rand(width, generator=generator))

    # The embeddings are short, so that what attention adds to them decides the logits.
    table = backend.matrix(as_embeddings(backend, weight(_VOCABULARY, hidden)))
    qkv = backend.matrix(
        weight((shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim, hidden)
    )
    output = backend.matrix(weight(hidden, shape.num_heads * shape.head_dim))
    gate_up = backend.gated_matrix(weight(2 * _INNER_SIZE, hidden))
    down = backend.matrix(weight(hidden, _INNER_SIZE, gain=0.2))
    row_norm = norm(hidden)
    query_norm, key_norm = (
        norm(shape.head_dim) if variant.has_head_norms else None for _ in range(2)
    )

    def forward(operations: Operations) -> Rows:
        rows = operations.embed(table)
        for layer in range(shape.num_layers):
            heads = operations.project(rows, row_norm, qkv)
            attended = operations.attend(heads, layer, layer == 0, query_norm, key_norm)
            rows = operations.add_projection(rows, attended, output)
            rows = operations.add_projection(
                rows, operations.project(rows, row_norm, gate_up), down
            )
        return operations.project(operations.keep_sampled(rows), row_norm, table)

    return backend.compile(forward, shape, kv)
