"""A request's state while the engine works on it."""

from __future__ import annotations

from itertools import count, takewhile
from typing import TYPE_CHECKING

from chatcore.engine.cache.prefix_tree import BlockKey, Node
from chatcore.engine.protocol import Finished, Request, Tier
from chatcore.engine.sampling.drafts import Drafter

if TYPE_CHECKING:
    from chatcore.engine.matching import Match
    from chatcore.engine.sampling.grammar import Constraint

# With LongRoPE's other frequencies a token has other KV, and so it has another id in a key.
_LONG_OFFSET = 2**31
_arrivals = count()


class Sequence:
    def __init__(self, request: Request, constraint: Constraint | None = None) -> None:
        self.request = request
        self.constraint = constraint
        self.arrival = next(_arrivals)
        self.rank = 0  # How many of its user's unfinished requests are older
        self.tokens = [*request.prompt, *request.written]
        self.num_computed_tokens = 0
        self.scores: dict[int, float] | None = None  # At its newest token
        self.failure: Finished | None = None  # It overrides however the request then ends.
        self._drafter = Drafter()
        self.cached_tokens: dict[Tier, int] | None = None  # As found when it first ran
        self.path: list[Node] = []  # The published start of the block table; the rest is private.
        self.block_table: list[int] = []
        self.awaited: list[Node] = []  # Held nodes that may still be on their way to the pool
        self.match: Match | None = None  # Its sources are held until the first step copies them.
        self.is_long = False
        # The rest is for a model with a state of fixed size.
        self.state_blocks: list[int] = []
        self.checkpoints: set[int] = set()  # Snapshots are still to be made at these positions.
        self.num_unsettled_tokens = 0  # These accepted drafts are not in the state yet.

    @property
    def num_missing_tokens(self) -> int:
        return len(self.tokens) - self.num_computed_tokens

    @property
    def num_new_tokens(self) -> int:
        return len(self.tokens) - len(self.request.prompt)

    @property
    def is_decoding(self) -> bool:
        return self.num_new_tokens > 0 and self.num_missing_tokens == 1 + self.num_unsettled_tokens

    def guess(self, least_chance: float, limit: int) -> list[int]:
        """A draft. It stops before an end token, since nothing is sampled after one."""
        draft = self._drafter.guess(self.tokens, least_chance, limit)
        return list(takewhile(lambda token: token not in self.request.end_tokens, draft))

    def key(self, start: int, end: int) -> BlockKey:
        tokens = self.tokens[start:end]
        if self.is_long:
            tokens = [token + _LONG_OFFSET for token in tokens]
        return BlockKey(self.scope_at(end), tuple(tokens))

    def scope_at(self, end: int) -> str:
        """A block has the scope of its last token, so one that straddles a boundary is private."""
        scopes = (span.scope for span in self.request.shared_spans if end <= span.end)
        return next(scopes, self.request.scope)

    def tag_for(self, key: BlockKey) -> str:
        return self.request.tag if key.scope == self.request.scope else key.scope

    def keys_by_scope(self, start: int, end: int) -> list[BlockKey]:
        """For each scope that these tokens touch, as many of them as it covers."""
        ends = [span.end for span in self.request.shared_spans if start < span.end < end]
        return [self.key(start, scope_end) for scope_end in (*ends, end)]
