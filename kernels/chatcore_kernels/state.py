"""Where a sequence's state of fixed size lies in the pool blocks that hold it.

The first blocks are a ring of pages for the windowed layers, and a token's page follows from its
position. The other blocks are one array of floats, for convolutions and delta rules.
"""

from __future__ import annotations

from typing import NamedTuple

from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import Backend, ModelShape, block_bytes

# A step's tokens are written before any attends, so a ring holds this many beyond its window.
MAX_RING_STEP_TOKENS = 128


class StateLayout(NamedTuple):
    num_pages: int = 0
    page_bytes: int = 0  # One windowed layer's KV of a block's tokens takes this.
    layers_per_block: int = 0
    blocks_per_page: int = 0
    num_float_blocks: int = 0

    @property
    def first_float_block(self) -> int:
        return self.num_pages * self.blocks_per_page

    @property
    def num_blocks(self) -> int:
        return self.first_float_block + self.num_float_blocks

    def ring_table(self, segment: Segment, first: int = 0) -> list[int]:
        """For each block of tokens from `first` on, where in the state blocks its page begins."""
        indexes = range(first, -(-segment.end // BLOCK_TOKENS))
        return [index % self.num_pages * self.blocks_per_page for index in indexes]

    def require_fit(self, segment: Segment) -> None:
        if len(segment.state_blocks) != self.num_blocks:
            raise ValueError("a segment does not have the blocks of one state")
        if self.num_pages and len(segment.tokens) > MAX_RING_STEP_TOKENS:
            raise ValueError("a segment has more tokens than its ring has room for")
        if not 0 <= segment.num_drafted < len(segment.tokens):
            raise ValueError("a segment is nothing but a draft")


def lay_out_state(backend: Backend, shape: ModelShape) -> StateLayout:
    block = block_bytes(backend, shape)
    num_float_blocks = -(-4 * shape.state_floats // block)
    if not (ring := shape.ring):
        return StateLayout(num_float_blocks=num_float_blocks)
    page = block_bytes(backend, ring) // ring.num_layers
    if not ring.window or page > block:
        raise ValueError("its windowed layers do not fit the blocks of its other layers")
    num_pages = -(-(ring.window - 1 + MAX_RING_STEP_TOKENS) // BLOCK_TOKENS)
    per_block = block // page
    return StateLayout(
        num_pages, page, per_block, -(-ring.num_layers // per_block), num_float_blocks
    )
