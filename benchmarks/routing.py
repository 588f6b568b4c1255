"""The reuse that routing keeps beside round robin, in a simulation with no engine.

Each replica has 40 documents of 4,000 tokens to its name, and room for 60. Their popularity follows
Zipf's law, each question adds 150 tokens, and each replica has four under way on average.
"""

from __future__ import annotations

import random
from collections import Counter, deque

from cachetools import LRUCache

from chatcore.cluster.routing import Placement, Router
from chatcore.engine.protocol import EngineInfo, Request, Span

DOCUMENT, QUESTION, HELD = 4000, 150, 60


def simulate(count: int, is_routed: bool) -> tuple[float, float]:
    """Return the share of tokens that were reused, and the busiest replica's work over the mean."""
    chance, documents = random.Random(0), range(40 * count)
    asked = chance.choices(documents, [1 / (each + 1) for each in documents], k=400 * count)
    tiers = {"pool": HELD * (DOCUMENT + QUESTION) // 32, "host": 0, "disk": 0}
    router = Router(EngineInfo(8192, 1 << 30, 32, tiers, 0, count))  # type: ignore[arg-type]
    caches: list[LRUCache[int, bool]] = [LRUCache(HELD) for _ in range(count)]
    running: deque[Placement] = deque()
    work: Counter[int] = Counter()
    for number, document in enumerate(asked):
        replica = number % count
        if is_routed:
            prompt = [document] * DOCUMENT + [number] * QUESTION
            spans = (Span(DOCUMENT, f"document:{document}"),)
            running.append(router.place(Request(prompt, 64, f"user:{number}", spans), range(count)))
            replica = running[-1].replica
            if len(running) > 4 * count:
                router.remove(running.popleft())
        work[replica] += QUESTION + (0 if caches[replica].get(document) else DOCUMENT)
        caches[replica][document] = True
    reuse = 1 - work.total() / (len(asked) * (DOCUMENT + QUESTION))
    return reuse, max(work.values()) * count / work.total()


if __name__ == "__main__":
    for replicas in (4, 16, 64):
        (routed, skew), (in_turn, _) = simulate(replicas, True), simulate(replicas, False)
        print(
            f"{replicas} replicas: {routed:.0%} reused, by round robin {in_turn:.0%}; "
            f"the busiest does {skew:.2f} times the mean"
        )
