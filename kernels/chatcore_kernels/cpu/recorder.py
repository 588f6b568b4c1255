"""Records a forward pass as a list of operations, and gives each result a buffer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from chatcore_kernels.batch import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from chatcore_kernels.contract import Activation, DeltaRule, ModelShape
from chatcore_kernels.cpu.library import (
    ACTIVATIONS,
    MAX_HEAD_DIM,
    MAX_TAPS,
    NUMBER_TYPES,
    Kind,
    Operation,
)
from chatcore_kernels.cpu.memory import address, scratch
from chatcore_kernels.cpu.packing import PackedMatrix, Packer
from chatcore_kernels.formats import INT4
from chatcore_kernels.quantised import padded

_NOT_FLOATS = {"matrix": torch.uint8, "gguf_panels": torch.int32}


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
    numbers: dict[str, float] = field(default_factory=dict)
    gates: Value | None = None

    @property
    def inputs(self) -> dict[str, Value]:
        return {"input": self.input} | ({"gates": self.gates} if self.gates else {})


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

    def project(self, rows: Value, norm: Tensor | None, matrix: PackedMatrix) -> Value:
        kind = Kind.PROJECT_GATED if matrix.is_gated else Kind.PROJECT
        return self._multiply(
            kind, rows, Value(matrix.num_outputs, rows.sampled_only), matrix, norm
        )

    def add_projection(self, residual: Value, rows: Value, matrix: PackedMatrix) -> Value:
        _require_alike(Value(matrix.num_outputs, rows.sampled_only), residual)
        return self._multiply(Kind.PROJECT_ADD, rows, residual, matrix, None)

    def attend(
        self,
        qkv: Value,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
        in_ring: bool = False,
    ) -> Value:
        shape = self._shape.ring if in_ring else self._shape
        if not shape or not 0 <= layer < shape.num_layers:
            raise ValueError(f"layer {layer} is outside those that have such KV")
        _require_all_rows(qkv)
        output = Value(shape.num_heads * shape.head_dim, sampled_only=False)
        if qkv.width != output.width:
            _require_width(qkv.width, output.width + 2 * shape.num_kv_heads * shape.head_dim)
        _require_norm(query_norm, shape.head_dim)
        _require_norm(key_norm, shape.head_dim)
        norms = {"norm": query_norm, "key_norm": key_norm}
        numbers: dict[str, float] = {"layer": layer, "rotates": rotates, "in_ring": in_ring}
        return self._add(_Record(Kind.ATTEND, qkv, output, norms, numbers))

    def convolve(
        self, rows: Value, num_taps: int, taps: Tensor, bias: Tensor, offset: int
    ) -> Value:
        if not 2 <= num_taps <= MAX_TAPS:
            raise ValueError(f"its convolutions have {num_taps} taps, and not 2 to {MAX_TAPS}")
        self._require_state(rows, offset, (num_taps - 1) * rows.width)
        _require_norm(taps, num_taps * rows.width)
        _require_norm(bias, rows.width)
        tensors: dict[str, Tensor | None] = {"coefficients": taps, "bias": bias}
        numbers: dict[str, float] = {"num_taps": num_taps, "offset": offset}
        return self._add(_Record(Kind.CONVOLVE, rows, replace(rows), tensors, numbers))

    def apply_delta_rule(
        self, qkv: Value, gates: Value, rule: DeltaRule, decays: Tensor, norm: Tensor, offset: int
    ) -> Value:
        if rule.key_dim > MAX_HEAD_DIM or rule.num_value_heads % rule.num_key_heads:
            raise ValueError(f"the CPU kernels do not take the heads {rule}")
        self._require_state(qkv, offset, rule.state_floats)
        _require_width(qkv.width, sum(rule.widths))
        _require_alike(gates, Value(2 * rule.num_value_heads, sampled_only=False))
        _require_norm(decays, gates.width)
        _require_norm(norm, rule.value_dim)
        tensors: dict[str, Tensor | None] = {"coefficients": decays, "norm": norm}
        numbers = rule._asdict() | {"offset": offset}
        del numbers["value_dim"]
        output = Value(rule.widths[2], sampled_only=False)
        return self._add(_Record(Kind.DELTA_RULE, qkv, output, tensors, numbers, gates))

    def add_normalised(self, residual: Value, rows: Value, norm: Tensor) -> Value:
        _require_alike(rows, residual)
        _require_norm(norm, rows.width)
        return self._add(_Record(Kind.ADD_NORMALISED, rows, residual, {"norm": norm}))

    def gate(self, gates: Value, rows: Value, activation: Activation) -> Value:
        _require_alike(gates, rows)
        numbers: dict[str, float] = {"activation": ACTIVATIONS[activation]}
        return self._add(_Record(Kind.GATE, rows, replace(rows), {}, numbers, gates))

    def scale(self, rows: Value, factor: float) -> Value:
        return self._add(_Record(Kind.SCALE, rows, replace(rows), {}, {"factor": factor}))

    def cap(self, rows: Value, limit: float) -> Value:
        return self._add(_Record(Kind.CAP, rows, replace(rows), {}, {"factor": limit}))

    def columns(self, rows: Value, start: int, width: int) -> Value:
        if not 0 <= start < start + width <= rows.width:
            raise ValueError("some columns are outside their rows")
        output = replace(rows, width=width)
        return self._add(_Record(Kind.COLUMNS, rows, output, {}, {"offset": start}))

    def keep_sampled(self, rows: Value) -> Value:
        _require_all_rows(rows)
        return self._add(_Record(Kind.KEEP_SAMPLED, rows, Value(rows.width, sampled_only=True)))

    def link(self) -> tuple[list[Operation], dict[Value, Tensor]]:
        """The operations, which point into this recorder's tensors and the returned buffers."""
        last_use: dict[Value, _Record] = {}
        readers: dict[Value, set[Kind]] = defaultdict(set)
        for record in self._records:
            last_use[record.output] = record
            for value in record.inputs.values():
                last_use[value] = record
                readers[value].add(record.kind)
        spare: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        buffers: dict[Value, Tensor] = {}
        operations = []
        for record in self._records:
            if record.output not in buffers:
                size = record.output.buffer_shape
                buffers[record.output] = spare[size].pop() if spare[size] else scratch(*size)
            values = record.inputs | {"output": record.output}
            tensors = record.tensors | {name: buffers[value] for name, value in values.items()}
            addresses = {
                name: address(tensor, _NOT_FLOATS.get(name, torch.float32))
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
            for value in dict.fromkeys(record.inputs.values()):
                if last_use[value] is record:
                    spare[value.buffer_shape].append(buffers[value])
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
        tensors |= {"input_scales": matrix.input_scales, "gguf_panels": matrix.gguf_panels}
        numbers: dict[str, float] = {
            "weights": NUMBER_TYPES[matrix.format],
            "activation": ACTIVATIONS[self._shape.activation],
        }
        return self._add(_Record(kind, rows, output, tensors, numbers))

    def _require_state(self, rows: Value, offset: int, size: int) -> None:
        _require_all_rows(rows)
        if not 0 <= offset <= self._shape.state_floats - size:
            raise ValueError("a layer's state lies outside the model's")

    def _add(self, record: _Record) -> Value:
        self._records.append(record)
        return record.output


def _require_width(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"an operand is {actual} wide where {expected} is needed")


def _require_alike(first: Value, second: Value) -> None:
    _require_width(first.width, second.width)
    if first.sampled_only != second.sampled_only:
        raise ValueError("two operands have different rows")


def _require_all_rows(rows: Value) -> None:
    if rows.sampled_only:
        raise ValueError("an operand has only the sampled rows where all are needed")


def _require_norm(norm: Tensor | None, width: int) -> None:
    if norm is not None:
        _require_width(norm.numel(), padded(width))
