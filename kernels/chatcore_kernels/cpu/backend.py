"""The back end that runs on the C++ kernels."""

from __future__ import annotations

import torch
from torch import Tensor

from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Forward, ModelShape, Program
from chatcore_kernels.cpu.library import INSTRUCTION_SETS, Kernels, Library
from chatcore_kernels.cpu.packing import PackedMatrix, Packer, Weight, pack_vector
from chatcore_kernels.cpu.program import NativeProgram
from chatcore_kernels.formats import FLOAT32, INT8, NumberFormat


class CpuBackend:
    name = "native"
    device = torch.device("cpu")
    is_gpu = False

    def __init__(
        self,
        library: Library,
        instruction_set: str,
        weights: NumberFormat,
        num_threads: int,
        kv_bits: int | None = None,
    ) -> None:
        if instruction_set not in library.instruction_sets(weights):
            raise ValueError(f"this processor has no {instruction_set} kernels for {weights.name}")
        self.instruction_set = instruction_set
        self.kernels = Kernels(library, instruction_set, num_threads)
        self.weights = weights
        kernel = INSTRUCTION_SETS[instruction_set][weights]
        if not (kv_format := kernel.kv_of(kv_bits)):
            raise ValueError(
                f"{weights.name} weights cannot have {kv_bits}-bit KV on {instruction_set}"
            )
        self.kv_format = kv_format
        self.kv_dtype = {FLOAT32: torch.float32, INT8: torch.int8}.get(kv_format, torch.bfloat16)
        self.arithmetic = f"{weights.name} by {kernel.activations.name} with {kv_format.name} KV"
        self.packer = Packer(self.kernels, weights)

    def matrix(self, weight: Weight, bias: Tensor | None = None) -> PackedMatrix:
        return self.packer.pack(weight, bias, is_gated=False)

    def gated_matrix(self, weight: Weight, bias: Tensor | None = None) -> PackedMatrix:
        return self.packer.pack(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return pack_vector(weight)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """As native/kv_cache.h writes it."""
        per_word, tokens = 1 if self.kv_format == FLOAT32 else 2, torch.arange(BLOCK_TOKENS)
        values = tokens.view(-1, per_word).repeat(1, shape.head_dim).flatten()
        keys = tokens.repeat_interleave(per_word).repeat(shape.head_dim // per_word)
        scales = [tokens.repeat_interleave(4 // self.kv_dtype.itemsize)] * (
            2 if self.kv_format.is_quantised else 0
        )
        return torch.cat([values, keys, *scales]).repeat(shape.num_kv_heads)

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        return NativeProgram(self, self.kernels, self.packer, forward, shape, kv)
