"""The torch back end: what the kernels are tested against, and what runs where they cannot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels import reference_recurrence
from chatcore_kernels.batch import BLOCK_TOKENS, Segment, flatten
from chatcore_kernels.contract import Activation, DeltaRule, Forward, ModelShape, Program
from chatcore_kernels.formats import INT8, NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix
from chatcore_kernels.reference_attention import TorchAttention, normalise, scales_start
from chatcore_kernels.rounding import quantise
from chatcore_kernels.state import StateLayout, lay_out_state

Recurrence = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "identity": torch.positive,
}
# Most CPUs multiply bfloat16 slowly in torch: from this many rows, widening the matrix pays.
_WIDEN_FROM_ROWS = 8


@dataclass(frozen=True)
class TorchMatrix:
    weight: Tensor | QuantisedMatrix
    bias: Tensor | None
    is_gated: bool

    def multiply(self, rows: Tensor) -> Tensor:
        if isinstance(self.weight, Tensor):
            widens = rows.is_cpu and len(rows) >= _WIDEN_FROM_ROWS
            weight = self.weight.float() if widens else self.weight
            product = functional.linear(rows.to(weight.dtype), weight).float()
        else:
            product = self.weight.multiply(rows)
        return product if self.bias is None else product + self.bias

    def embed(self, tokens: Tensor) -> Tensor:
        weight = self.weight
        return (
            weight.index_select(0, tokens) if isinstance(weight, Tensor) else weight.embed(tokens)
        )


class TorchBackend:
    name = "torch"

    def __init__(
        self,
        floats: NumberFormat,
        device: torch.device,
        quantised: NumberFormat | None = None,
        kv_bits: int | None = None,
    ) -> None:
        """Weights are `floats` unless they are `quantised`, and KV unless it has 8 bits."""
        self.floats = floats
        self.weights = quantised or floats
        self.kv_format = INT8 if (kv_bits or (8 if quantised else 0)) == 8 else floats
        self.dtype = getattr(torch, floats.name)
        self.kv_dtype = getattr(torch, self.kv_format.name)
        self.arithmetic = f"{self.weights.name} by {floats.name} with {self.kv_format.name} KV"
        self.device = device
        self.is_gpu = device.type == "cuda"

    def matrix(self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=False)

    def gated_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None
    ) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return weight.to(self.device, torch.float32, copy=True)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """A layer is [keys or values][token][KV head][head_dim]. In int8, scales end each token."""
        width = shape.num_kv_heads * shape.head_dim
        if self.kv_format == INT8:
            width = scales_start(shape) + -(-shape.num_kv_heads // 4) * 16
        return torch.arange(BLOCK_TOKENS).repeat_interleave(width).repeat(2)

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        state = lay_out_state(self, shape)

        def run(segments: list[Segment]) -> Tensor:
            for segment in segments:
                state.require_fit(segment)
            logits: Tensor = forward(TorchStep(shape, kv, segments, state))
            return logits

        return run

    def gather_blocks(self, kv: Tensor, shape: ModelShape, picks: Tensor, out: Tensor) -> None:
        """Lines up in `out` the blocks of `picks`: int32 [blocks, (block, number of tokens)].

        Each is zeroed past its tokens: the rest is left over from other chats.
        """
        torch.index_select(kv, 0, picks[:, 0], out=out)
        is_unused = torch.arange(BLOCK_TOKENS, device=kv.device) >= picks[:, 1:]
        by_token = out.view(len(out), 2 * shape.num_layers, BLOCK_TOKENS, -1)
        by_token.masked_fill_(is_unused[:, None, :, None], 0)

    def scatter_blocks(self, kv: Tensor, blocks: Tensor, source: Tensor) -> None:
        """Puts each row of `source` into its one of the int32 `blocks`."""
        kv.index_copy_(0, blocks.long(), source)

    def _take_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None, is_gated: bool
    ) -> TorchMatrix:
        if isinstance(weight, Tensor) and not self.weights.is_quantised:
            weight = weight.to(self.device, self.dtype, copy=True)
        elif isinstance(weight, Tensor):
            weight = quantise(weight, self.weights, is_gated).to(self.device)
        else:
            weight = weight.to(self.device)
        return TorchMatrix(weight, None if bias is None else self.vector(bias), is_gated)


class TorchStep:
    """Runs each operation at once, on float32 rows [tokens, width]."""

    def __init__(
        self, shape: ModelShape, kv: Tensor, segments: list[Segment], state: StateLayout
    ) -> None:
        batch = flatten(segments)
        self._shape = shape
        self._kv = kv
        self._segments = segments
        self._state = state
        self._tokens = torch.tensor(batch.tokens, device=kv.device)
        self._sampled_rows = torch.tensor(batch.sampled_rows, dtype=torch.long, device=kv.device)
        self._paged = paged_attention(shape, kv, segments)
        if shape.ring and state.num_pages:
            tables = [
                [
                    each.state_blocks[at : at + state.blocks_per_page]
                    for at in state.ring_table(each)
                ]
                for each in segments
            ]
            pages = kv[:, : state.layers_per_block * state.page_bytes // kv.itemsize]
            ring = replace(shape.ring, num_layers=state.layers_per_block)
            self._ring = TorchAttention(ring, pages, segments, tables)

    def embed(self, table: TorchMatrix) -> Tensor:
        return table.embed(self._tokens).float()

    def project(self, rows: Tensor, norm: Tensor | None, matrix: TorchMatrix) -> Tensor:
        product = matrix.multiply(normalise(rows, norm, self._shape.norm_epsilon))
        if not matrix.is_gated:
            return product
        gates, ups = product.chunk(2, dim=-1)
        return self.gate(gates, ups, self._shape.activation)

    def add_projection(self, residual: Tensor, rows: Tensor, matrix: TorchMatrix) -> Tensor:
        return residual + matrix.multiply(rows)

    def attend(
        self,
        qkv: Tensor,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
        in_ring: bool = False,
    ) -> Tensor:
        attention = self._ring if in_ring else self._paged
        return attention.attend(qkv, layer, rotates, query_norm, key_norm)

    def convolve(
        self, rows: Tensor, num_taps: int, taps: Tensor, bias: Tensor, offset: int
    ) -> Tensor:
        step = partial(reference_recurrence.convolve, taps=taps.view(num_taps, -1))
        return self._recur(step, rows, offset, (num_taps - 1) * rows.shape[1]) + bias

    def apply_delta_rule(
        self, qkv: Tensor, gates: Tensor, rule: DeltaRule, decays: Tensor, norm: Tensor, offset: int
    ) -> Tensor:
        step = partial(reference_recurrence.apply_delta_rule, rule=rule, decays=decays)
        heads = self._recur(step, torch.cat([qkv, gates], 1), offset, rule.state_floats)
        return normalise(heads, norm, self._shape.norm_epsilon).flatten(1)

    def add_normalised(self, residual: Tensor, rows: Tensor, norm: Tensor) -> Tensor:
        return residual + normalise(rows, norm, self._shape.norm_epsilon)

    def gate(self, gates: Tensor, rows: Tensor, activation: Activation) -> Tensor:
        return _ACTIVATIONS[activation](gates) * rows

    def scale(self, rows: Tensor, factor: float) -> Tensor:
        return rows * factor

    def cap(self, rows: Tensor, limit: float) -> Tensor:
        return limit * torch.tanh(rows / limit)

    def columns(self, rows: Tensor, start: int, width: int) -> Tensor:
        return rows[:, start : start + width]

    def keep_sampled(self, rows: Tensor) -> Tensor:
        return rows[self._sampled_rows]

    def _recur(self, step: Recurrence, rows: Tensor, offset: int, size: int) -> Tensor:
        """Run `step` on each segment, with `size` of its state's floats."""
        floats, outputs = self._kv.view(torch.float32), []
        first, start = divmod(offset, floats.shape[1])
        first += self._state.first_float_block
        parts = rows.split_with_sizes([len(segment.tokens) for segment in self._segments])
        for segment, part in zip(self._segments, parts, strict=True):
            blocks = list(segment.state_blocks[first:][: -(-(start + size) // floats.shape[1])])
            state = floats[blocks].flatten()
            output, kept = step(part, state[start : start + size], len(part) - segment.num_drafted)
            state[start : start + len(kept)] = kept
            floats[blocks] = state.view(-1, floats.shape[1])
            outputs.append(output)
        return torch.cat(outputs)


def paged_attention(shape: ModelShape, kv: Tensor, segments: list[Segment]) -> TorchAttention:
    tables = [[[block] for block in segment.blocks_in_use] for segment in segments]
    return TorchAttention(shape, kv, segments, tables)
