"""Searches by words and by meaning, fuses the two rankings, and reranks the best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from chatcore.llm.encoders import Encoders, Vectors
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index

_NUM_CANDIDATES = 20
_NUM_RERANKED = 10
_RANK_OFFSET = 5  # Reciprocal rank fusion's usual 60 suits lists of a thousand, not of twenty.
_FOREIGN_WORDS = 0.3  # The words of a question in another language count this much: some are names.


def find_passages(
    index: Index, query: Query, limit: int, encoders: Encoders | None, vector: Vectors | None = None
) -> list[Passage]:
    """Return the best passages first. `vector` is the query's, if that is at hand."""
    by_words = index.search(query.weights, _NUM_CANDIDATES, query.answer_form)
    if not encoders:
        return by_words[:limit]
    vector = encoders.embed([query.text])[0] if vector is None else vector
    is_foreign = index.is_foreign(query.text)
    trust = _FOREIGN_WORDS if is_foreign else 1
    fused = _fuse((by_words, trust), (index.nearest(vector, _NUM_CANDIDATES), 1))
    # The reranker has learnt only English, and goes by shared words elsewhere.
    if is_foreign or len(fused) < 2:
        return fused[:limit]
    best = fused[: max(limit, _NUM_RERANKED)]
    scores = dict(
        zip(best, encoders.relevance(query.text, map(index.with_file_name, best)), strict=True)
    )
    reranked = sorted(best, key=lambda each: -scores[each])
    # In "And the deposit?" the earlier question outweighs the new subject, except by words.
    has_new_subject = query.terms and query.leans_back
    return _fuse((reranked, 2), (best, 1), (by_words if has_new_subject else (), 4))[:limit]


def _fuse(*rankings: tuple[Sequence[Passage], float]) -> list[Passage]:
    scores: dict[Passage, float] = defaultdict(float)
    for passages, weight in rankings:
        for rank, passage in enumerate(passages):
            scores[passage] += weight / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda each: -scores[each])
