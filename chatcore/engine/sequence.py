"""A request's state while the engine works on it."""

from __future__ import annotations

from itertools import count

from chatcore.engine.prefix_tree import BlockKey, Node
from chatcore.engine.request import Request

_arrivals = count()


class Sequence:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.arrival = next(_arrivals)
        self.tokens = list(request.prompt)
        self.num_computed_tokens = 0
        self.num_cached_tokens: int | None = None  # Set at the first admission.
        self.path: list[Node] = []  # The published start of the block table; the rest is private.
        self.block_table: list[int] = []

    @property
    def num_missing_tokens(self) -> int:
        return len(self.tokens) - self.num_computed_tokens

    @property
    def num_new_tokens(self) -> int:
        return len(self.tokens) - len(self.request.prompt)

    @property
    def is_decoding(self) -> bool:
        return self.num_new_tokens > 0 and self.num_missing_tokens == 1

    def key(self, start: int, end: int) -> BlockKey:
        """A block has the scope of its last token, so one that straddles a boundary is private."""
        scopes = (span.scope for span in self.request.shared_spans if end <= span.end)
        return BlockKey(next(scopes, self.request.scope), tuple(self.tokens[start:end]))

    def keys_by_scope(self, start: int, end: int) -> list[BlockKey]:
        """For each scope that these tokens touch, as many of them as it covers."""
        ends = [span.end for span in self.request.shared_spans if start < span.end < end]
        return [self.key(start, scope_end) for scope_end in (*ends, end)]
