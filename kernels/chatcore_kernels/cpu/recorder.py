"""Records a forward pass as a list of operations, and gives each result a buffer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from chatcore_kernels.batch import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.cpu.library import NUMBER_TYPES, Kind, Operation
from chatcore_kernels.cpu.memory import address, scratch
from chatcore_kernels.cpu.packing import PackedMatrix, Packer
from chatcore_kernels.formats import INT4
from chatcore_kernels.quantised import padded


@dataclass(frozen=True, eq=False)
class Value:
    """Stands for rows that exist only while a step runs."""

    width: int
    sampled_only: bool

    @property
    def buffer_shape(self) -> tuple[int, int]:
        return MAX_STEP_LOGITS if self.sampled_only else MAX_STEP_TOKENS, padded(self.width)


@dataclass(frozen=True)
class _Record:
    kind: Kind
    input: Value
    output: Value
    tensors: dict[str, Tensor | None] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)


class Recorder:
    """Checks every size as it records, since the kernels trust the pointers that they get."""

    def __init__(self, shape: ModelShape, packer: Packer) -> None:
        self._shape = shape
        self._packer = packer
        self._records: list[_Record] = []

    def embed(self, table: PackedMatrix) -> Value:
        _require_width(table.num_outputs, self._shape.vocab_size)
        output = Value(table.num_inputs, sampled_only=False)
        if table.format == INT4:
            raise ValueError("a table of embeddings cannot be in int4")
        return self._use(Kind.EMBED, output, output, table, None)

    def project(self, rows: Value, norm: Tensor, matrix: PackedMatrix) -> Value:
        kind = Kind.PROJECT_GATED if matrix.is_gated else Kind.PROJECT
        return self._multiply(
            kind, rows, Value(matrix.num_outputs, rows.sampled_only), matrix, norm
        )

    def add_projection(self, residual: Value, rows: Value, matrix: PackedMatrix) -> Value:
        _require_width(matrix.num_outputs, residual.width)
        if rows.sampled_only != residual.sampled_only:
            raise ValueError("a product and its residual have different rows")
        return self._multiply(Kind.PROJECT_ADD, rows, residual, matrix, None)

    def attend(
        self,
        qkv: Value,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
    ) -> Value:
        shape = self._shape
        if not 0 <= layer < shape.num_layers:
            raise ValueError(f"layer {layer} is outside 0 to {shape.num_layers - 1}")
        _require_all_rows(qkv)
        _require_width(qkv.width, (shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim)
        _require_norm(query_norm, shape.head_dim)
        _require_norm(key_norm, shape.head_dim)
        output = Value(shape.num_heads * shape.head_dim, sampled_only=False)
        norms = {"norm": query_norm, "key_norm": key_norm}
        numbers = {"layer": layer, "rotates": rotates}
        return self._add(_Record(Kind.ATTEND, qkv, output, norms, numbers))

    def keep_sampled(self, rows: Value) -> Value:
        _require_all_rows(rows)
        return self._add(_Record(Kind.KEEP_SAMPLED, rows, Value(rows.width, sampled_only=True)))

    def link(self) -> tuple[list[Operation], dict[Value, Tensor]]:
        """The operations, which point into this recorder's tensors and the returned buffers."""
        last_use = {
            value: record for record in self._records for value in (record.input, record.output)
        }
        readers: dict[Value, set[Kind]] = defaultdict(set)
        for record in self._records:
            readers[record.input].add(record.kind)
        spare: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        buffers: dict[Value, Tensor] = {}
        operations = []
        for record in self._records:
            if record.output not in buffers:
                size = record.output.buffer_shape
                buffers[record.output] = spare[size].pop() if spare[size] else scratch(*size)
            tensors = record.tensors | {
                "input": buffers[record.input],
                "output": buffers[record.output],
            }
            addresses = {
                name: address(tensor, torch.uint8 if name == "matrix" else torch.float32)
                for name, tensor in tensors.items()
                if tensor is not None
            }
            operations.append(
                Operation(
                    kind=record.kind,
                    sampled_only=record.input.sampled_only,
                    skips_unsampled=readers[record.output] == {Kind.KEEP_SAMPLED},
                    input_width=record.input.width,
                    output_width=record.output.width,
                    **record.numbers,
                    **addresses,
                )
            )
            if last_use[record.input] is record:
                spare[record.input.buffer_shape].append(buffers[record.input])
        return operations, buffers

    def _multiply(
        self, kind: Kind, rows: Value, output: Value, matrix: PackedMatrix, norm: Tensor | None
    ) -> Value:
        _require_width(rows.width, matrix.num_inputs)
        _require_norm(norm, rows.width)
        return self._use(kind, rows, output, matrix, norm)

    def _use(
        self, kind: Kind, rows: Value, output: Value, matrix: PackedMatrix, norm: Tensor | None
    ) -> Value:
        if matrix.packer is not self._packer:
            raise ValueError("a matrix was packed by another back end")
        tensors = {"matrix": matrix.panels, "bias": matrix.bias, "norm": norm}
        tensors["input_scales"] = matrix.input_scales
        return self._add(
            _Record(kind, rows, output, tensors, {"weights": NUMBER_TYPES[matrix.format]})
        )

    def _add(self, record: _Record) -> Value:
        self._records.append(record)
        return record.output


def _require_width(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"an operand is {actual} wide where {expected} is needed")


def _require_all_rows(rows: Value) -> None:
    if rows.sampled_only:
        raise ValueError("an operand has only the sampled rows where all are needed")


def _require_norm(norm: Tensor | None, width: int) -> None:
    if norm is not None:
        _require_width(norm.numel(), padded(width))
