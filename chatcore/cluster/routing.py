"""Chooses a request's replica: the one where waiting and prefilling together cost least.

Costs are counted in prefilled tokens. It needs no Ray, and keeps hashes of prompts but no text.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from cachetools import LRUCache

from chatcore.engine.protocol import EngineInfo, Request

_CHUNK_TOKENS = 64
_USUAL_ANSWER_TOKENS = 64
_MAX_KEYS = 10_000


@dataclass
class Placement:
    request: Request
    replica: int
    key: str
    shared_work: int  # This much of the prefill is for the shared spans.
    own_work: int

    def advance(self, num_done_tokens: int) -> None:
        self.shared_work = min(
            self.shared_work, max(0, _shared_length(self.request) - num_done_tokens)
        )
        left = len(self.request.prompt) - num_done_tokens
        self.own_work = min(self.own_work, left + _answer_work(self.request))


class Router:
    """One thread at a time may use it."""

    def __init__(self, info: EngineInfo) -> None:
        capacity = max(1, info.cache_tokens // _CHUNK_TOKENS)
        self._chunks: list[LRUCache[int, bool]] = [
            LRUCache(capacity) for _ in range(info.num_replicas)
        ]
        self._placed: list[dict[int, Placement]] = [{} for _ in range(info.num_replicas)]
        self._bulk_work: LRUCache[str, int] = LRUCache(_MAX_KEYS)
        self._used_by: LRUCache[str, list[int]] = LRUCache(_MAX_KEYS)  # The latest comes first.

    def is_new(self, request: Request) -> bool:
        """Whether no replica is known to have its document, though one may from before our start."""
        hashes = _hashes(request)[: _shared_length(request) // _CHUNK_TOKENS]
        return bool(hashes) and not any(hashes[-1] in each for each in self._chunks)

    def learn(self, replica: int, request: Request, num_cached_tokens: int) -> None:
        hashes = _hashes(request)[: num_cached_tokens // _CHUNK_TOKENS]
        # A prompt's start is touched last, so that its end is forgotten first, as in the tiers.
        self._chunks[replica].update(dict.fromkeys(reversed(hashes), True))

    def place(self, request: Request, up: Collection[int]) -> Placement:
        placement = self.choose(request, up)
        self._placed[placement.replica][request.id] = placement
        self.learn(placement.replica, request, len(request.prompt))
        self._used_by[request.tag] = list(
            dict.fromkeys([placement.replica, *self.holders_of(request.tag)])
        )
        if request.is_bulk:
            self._bulk_work[placement.key] = (
                self._bulk_work.get(placement.key, 0) + placement.own_work
            )
        return placement

    def remove(self, placement: Placement) -> None:
        del self._placed[placement.replica][placement.request.id]

    def last_of(self, tags: list[str], up: Collection[int]) -> int:
        """Guess where a chat's KV is. Its tag comes first, and its first document's last."""
        known = (replica for tag in tags for replica in self.holders_of(tag) if replica in up)
        return next(known, rank(tags[-1], up)[0])

    def holders_of(self, tag: str) -> list[int]:
        return self._used_by.get(tag, [])

    def count_placed(self, replica: int) -> int:
        return len(self._placed[replica])

    def count_prefilled(self, request: Request) -> int:
        """Estimate how much of its document the requests under way have computed."""
        key = _key_of(request)
        left = [it.shared_work for each in self._placed for it in each.values() if it.key == key]
        return max(0, _shared_length(request) - max(left)) if left else 0

    def choose(self, request: Request, up: Collection[int]) -> Placement:
        key, shared, hashes = _key_of(request), _shared_length(request), _hashes(request)
        order = rank(key, up)
        cached = {replica: self._count_cached(replica, hashes) for replica in order}
        # A batch makes up for a second reading once it has waited for as long as that takes.
        made_up = self._bulk_work.get(key, 0) if request.is_bulk else 0

        def cost(replica: int) -> int:
            unread = max(0, shared - cached[replica])
            own = len(request.prompt) - max(shared, cached[replica])
            return self._wait_on(replica, request, key) + max(0, unread - made_up) + own

        best = min(order, key=cost)
        found = cached[best]
        own_work = len(request.prompt) - max(shared, found) + _answer_work(request)
        return Placement(request, best, key, max(0, shared - found), own_work)

    def _count_cached(self, replica: int, hashes: list[int]) -> int:
        held = self._chunks[replica]
        return _CHUNK_TOKENS * next(
            (n for n, it in enumerate(hashes) if it not in held), len(hashes)
        )

    def _wait_on(self, replica: int, request: Request, key: str) -> int:
        """An engine is fair, so of each other user only as many come first as this one has there."""
        placed = [
            each
            for each in self._placed[replica].values()
            if request.is_background or not each.request.is_background
        ]
        num_own = sum(each.request.scope == request.scope for each in placed)
        counts: Counter[str] = Counter()
        readings: defaultdict[str, int] = defaultdict(int)
        total = 0
        for each in placed:
            counts[each.request.scope] += 1
            if counts[each.request.scope] <= num_own + 1:
                total += each.own_work
                readings[each.key] = max(readings[each.key], each.shared_work)
        # Waiting for its own document costs nothing, since it would have to be read anywhere.
        return total + sum(work for other, work in readings.items() if other != key)


def rank(key: str, replicas: Collection[int]) -> list[int]:
    """Order them by rendezvous hashing, under which a new replica takes only its own share."""
    return sorted(replicas, key=lambda each: hashlib.sha256(f"{each} {key}".encode()).digest())


def _key_of(request: Request) -> str:
    scopes = [span.scope for span in request.shared_spans]
    documents = (scope for scope in scopes if scope.startswith("document:"))
    return next(documents, scopes[0] if scopes else request.tag)


def _answer_work(request: Request) -> int:
    return min(request.max_new_tokens, _USUAL_ANSWER_TOKENS)


def _shared_length(request: Request) -> int:
    return request.shared_spans[-1].end if request.shared_spans else 0


def _hashes(request: Request) -> list[int]:
    """Each has its chunk's scope, so that nobody's route depends on another's text."""
    hashes = [0]
    for end in range(_CHUNK_TOKENS, len(request.prompt) + 1, _CHUNK_TOKENS):
        scope = next((it.scope for it in request.shared_spans if end <= it.end), request.scope)
        hashes.append(hash((hashes[-1], scope, *request.prompt[end - _CHUNK_TOKENS : end])))
    return hashes[1:]
