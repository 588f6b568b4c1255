"""One step's input, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

BLOCK_TOKENS = 32
MAX_STEP_TOKENS = 512
MAX_STEP_SEGMENTS = 64
MAX_STEP_LOGITS = 64


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of one sequence's tokens. The KV of the `start` tokens before it is in the pool."""

    tokens: list[int]
    start: int
    block_table: list[int]
    num_logits: int  # For that many of its last tokens
    state_blocks: Sequence[int] = ()
    num_drafted: int = 0  # So many last tokens may be refused, and leave the state's floats alone.
    is_long: bool = False  # Its sequence has LongRoPE's frequencies.

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def blocks_in_use(self) -> list[int]:
        return self.block_table[: -(-self.end // BLOCK_TOKENS)]


@dataclass(slots=True)
class FlatBatch:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # block * BLOCK_TOKENS + offset
    sampled_rows: list[int] = field(default_factory=list)


def flatten(segments: list[Segment]) -> FlatBatch:
    batch = FlatBatch()
    for segment in segments:
        if segment.start < 0 or not segment.tokens:
            raise ValueError("a segment is empty, or starts before its sequence")
        if not 0 <= segment.num_logits <= len(segment.tokens):
            raise ValueError("a segment wants logits for tokens that it does not have")
        positions = range(segment.start, segment.end)
        table = segment.block_table
        if positions.stop > len(table) * BLOCK_TOKENS:
            raise ValueError("a segment ends past its block table")
        batch.tokens += segment.tokens
        batch.positions += positions
        batch.slots += [
            table[p // BLOCK_TOKENS] * BLOCK_TOKENS + p % BLOCK_TOKENS for p in positions
        ]
        batch.sampled_rows += range(len(batch.tokens) - segment.num_logits, len(batch.tokens))
    return batch


def require_below(indexes: list[int], limit: int, what: str) -> None:
    """Kernels check no index themselves."""
    if min(indexes) < 0 or max(indexes) >= limit:
        raise ValueError(f"a {what} id is outside 0 to {limit - 1}")
