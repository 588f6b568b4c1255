"""What the scheduler must know of a model beyond its KV."""

from __future__ import annotations

import sys
from typing import NamedTuple

from chatcore_kernels.batch import MAX_STEP_LOGITS, MAX_STEP_SEGMENTS, MAX_STEP_TOKENS


class ModelTraits(NamedTuple):
    state_blocks: int = 0
    max_chunk_tokens: int = MAX_STEP_TOKENS
    # A recurrence cannot go back, so drafts stay out of it, and accepted ones are computed again.
    repeats_drafts: bool = False
    long_after: int = sys.maxsize  # A longer sequence has LongRoPE's other frequencies.

    @property
    def max_draft_tokens(self) -> int:
        """Every sequence's repeated draft must fit one step, and leave room for a prompt."""
        return MAX_STEP_TOKENS // MAX_STEP_SEGMENTS - 2 if self.repeats_drafts else MAX_STEP_LOGITS

    @property
    def reserved_blocks(self) -> int:
        """A start needs a snapshot, its partial block, and the state that it is copied to."""
        return 2 * self.state_blocks + 1 if self.state_blocks else 0
