"""A request on its way through the replicas, with all that is needed to move it to another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from chatcore.cluster.routing import Placement
from chatcore.engine.client import Listener
from chatcore.engine.protocol import Event, Finished, Forced, Progress, Request, Token


@dataclass
class Flight:
    request: Request
    listener: Listener
    placement: Placement | None = None  # It is None while the request waits for a replica.
    written: list[int] = field(default_factory=list)
    num_forced: int = 0
    num_moves: int = 0
    is_cancelled: bool = False

    def note(self, event: Event) -> bool:
        """Return whether it is news. Each replica repeats the tokens that a schema forces first."""
        match event:
            case Token(token):
                self.written.append(token)
                if self.placement:
                    self.placement.advance(len(self.request.prompt))
            case Progress(_, num_done) if self.placement:
                self.placement.advance(num_done)
            case Forced(tokens):
                is_news, self.num_forced = not self.num_forced, len(tokens)
                return is_news
        return True

    def rest(self) -> Request:
        return replace(self.request, written=tuple(self.written))

    def ending(self, max_tokens: int) -> Finished | None:
        """Say how it has ended, if a lost replica had nothing left to send but that."""
        request, count = self.request, self.num_forced + len(self.written)
        if self.is_cancelled:
            return Finished("cancelled")
        if self.written and self.written[-1] in request.end_tokens:
            return Finished("stop")
        is_full = count >= request.max_new_tokens or len(request.prompt) + count > max_tokens
        return Finished("length") if self.written and is_full else None
