"""How well a text's words fit each label's examples: naive Bayes, as a second opinion."""

from __future__ import annotations

import math
from collections import Counter

from chatcore.retrieval.terms import terms_of


class WordCounts:
    """All labels are taken to be equally likely, and nothing is learnt from the rows."""

    def __init__(self, labels: list[str], examples: list[tuple[str, str]]) -> None:
        self._counts: dict[str, Counter[str]] = {label: Counter() for label in labels}
        for text, label in examples:
            self._counts[label].update(set(terms_of(text)))
        self._known = {term for counts in self._counts.values() for term in counts}
        self._sizes = {label: counts.total() for label, counts in self._counts.items()}

    def log_likelihoods(self, text: str) -> dict[str, float]:
        terms = self._known.intersection(terms_of(text))
        return {
            label: math.fsum(
                math.log((counts[term] + 0.5) / (self._sizes[label] + 0.5 * len(self._known)))
                for term in terms
            )
            for label, counts in self._counts.items()
        }
