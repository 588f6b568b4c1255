"""Narrows a query's choices to what the words of an English question allow. A small model overlooks them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from chatcore.qa.tables.evaluation import SHOWS, Grouping, Measure
from chatcore.retrieval.terms import terms_of

_LOWEST = (
    r"\b(?:lowest|smallest|(?<!at )least|fewest|cheapest|worst|shortest|earliest|min(?:imum)?)\b"
)
_HIGHEST = (
    r"\b(?:highest|largest|biggest|greatest|(?<!at )most|best|longest|latest|top|max(?:imum)?)\b"
)
_PERCENT = r"\bper ?cent|\b(?:share|proportion|fraction) of\b"
_CHANGE = r"\b(?:change|increase|decrease|gr[oe]w|r[io]se|f[ae]ll|drop|difference)"
_MORE = r"\bhow (?:many|much) (?:more|less|fewer)\b"
_SUBJECT = re.compile(r"\b(?:which|what|top \w+) (\w+)", re.IGNORECASE)
_PER = re.compile(r"\b(?:per|each|by|every) (\w+)", re.IGNORECASE)


class Choices(NamedTuple):
    compute: list[str]
    per: list[str]
    show: list[str]


def allowed_choices(
    question: str, measures: Mapping[str, Measure], groupings: Mapping[str, Grouping]
) -> Choices:
    # In "the highest Average Price", a column's name holds a word that looks like an operation.
    rest = question.lower()
    for name in {each.column.name.lower() for each in groupings.values()}:
        words = re.findall(r"\w+", name)
        pairs = (" ".join(pair) for pair in pairwise(words))
        for pair in pairs:
            rest = rest.replace(pair, "_")

    def has(pattern: str) -> bool:
        return re.search(pattern, rest) is not None

    def named(pattern: re.Pattern[str], text: str) -> list[str]:
        terms = set(terms_of(" ".join(pattern.findall(text))))
        return [label for label, each in groupings.items() if _is_named(each, terms)]

    def of(*operations: str) -> list[str]:
        return [label for label, each in measures.items() if each.operation in operations]

    compute = (
        of("mean of") if has(r"\b(?:average|mean)\b") else of("median of") if has("median") else []
    )
    per, show = named(_PER, rest), []
    if has(_CHANGE) or has(_MORE):
        show = ["percent change" if has(_PERCENT) else "difference"]
    elif has(_PERCENT) and not any(
        it.is_percent for each in measures.values() for it in each.columns
    ):
        show = ["share of all"]
    elif has(_LOWEST) != has(_HIGHEST) and not per:
        end, day = ("lowest", "earliest") if has(_LOWEST) else ("highest", "latest")
        if subjects := [each for each in named(_SUBJECT, question) if _repeats(groupings[each])]:
            per, show = subjects, [end]
        elif not compute and not has(r"\b(?:who|most \w+s|total|common|frequent\w*|often)\b"):
            compute, per, show = of(end, day), [""], [""]
    return Choices(compute or list(measures), per or ["", *groupings], show or ["", *SHOWS])


def _is_named(grouping: Grouping, terms: set[str]) -> bool:
    if grouping.period:
        return bool(terms.intersection(terms_of(grouping.period)))
    return bool(terms & grouping.column.terms) and grouping.column.kind != "number"


def _repeats(grouping: Grouping) -> bool:
    """Where each row has a value of its own, there is nothing to group."""
    return bool(grouping.period) or len(grouping.column.distinct) < len(grouping.column.cells)
