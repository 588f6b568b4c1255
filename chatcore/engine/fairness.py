"""Users, not requests, share the machine. A user is a request's scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from chatcore.engine.sequence import Sequence

# Everybody's first request comes before anybody's second.
by_priority = attrgetter("rank", "arrival")


def rank(sequences: Iterable[Sequence]) -> None:
    counts: Counter[tuple[str, bool]] = Counter()
    for sequence in sorted(sequences, key=attrgetter("arrival")):
        line = sequence.request.scope, sequence.request.is_background
        sequence.rank = counts[line]
        counts[line] += 1


def within_shares(ready: list[Sequence], num_rows: int) -> list[Sequence]:
    """The ones that write in this step. Each row makes it longer for all, so users have shares."""
    decoding = [sequence for sequence in ready if sequence.is_decoding]
    if (num_users := len({sequence.request.scope for sequence in ready})) < 2:
        return decoding
    share = max(1, num_rows // num_users)
    return [sequence for sequence, place in _places(decoding).items() if place < share]


def in_prefill_order(prefills: list[Sequence]) -> list[Sequence]:
    """Shortest first, but each user's shortest before anybody's next."""
    places = _places(sorted(prefills, key=attrgetter("num_missing_tokens")))
    return sorted(places, key=places.__getitem__)


def _places(sequences: list[Sequence]) -> dict[Sequence, int]:
    """How many of the same user's come before each."""
    counts: Counter[str] = Counter()
    places = {}
    for sequence in sequences:
        places[sequence] = counts[sequence.request.scope]
        counts[sequence.request.scope] += 1
    return places
