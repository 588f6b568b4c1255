"""Narrows a query's choices to what the words of an English question allow. A small model overlooks them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from chatcore.qa.tables.columns import Column
from chatcore.qa.tables.conditions import Condition
from chatcore.qa.tables.evaluation import SHOWS, Grouping, Measure, Selection
from chatcore.retrieval.terms import STOP_WORDS, terms_of

_LOWEST = (
    r"\b(?:lowest|smallest|(?<!at )least|fewest|cheapest|worst|shortest|earliest|min(?:imum)?)\b"
)
_HIGHEST = (
    r"\b(?:highest|largest|biggest|greatest|(?<!at )most|best|longest|latest|top|max(?:imum)?)\b"
)
_PERCENT = r"\bper ?cent|\b(?:share|proportion|fraction) of\b"
_CHANGE = r"\b(?:change|increase|decrease|gr[oe]w|r[io]se|f[ae]ll|drop|difference)"
_MORE = r"\bhow (?:many|much) (?:more|less|fewer)\b"
_COMPARATIVE = r"(?<!\bor )\b(?:more|less|fewer|higher|lower|cheaper|bigger|larger|smaller)\b"
# It asks which of two is ahead, as in "Who sold more, Ann or Bo?" or "Did Ann or Bo sell more?"
EITHER = (
    r"^\W*(?:who|which|did|do|does|is|was)\b[^.?!]{0,80}?"
    rf"(?:{_COMPARATIVE}(?:(?: \w+)?[,:]| (?:at|in|on|for)\b)[^.?!]{{0,80}} or "
    rf"|\bor [^.?!]{{0,80}}{_COMPARATIVE}\W*$)"
)
HOW_OFTEN = r"\bhow (?:often|frequently|many times)\b"
_COUNTING = r"\b(?:how many|number of|count|most \w+s|often|common|frequent\w*)\b"
_MONEY = (
    r"\b(?:expensive|cheap\w*|costl\w+|profitable"
    r"|(?:spen[dt]|earn\w*|pay|paid) (?:the )?(?:most|least|more|less))\b"
)
_PLURAL = r"(?:(?!(?:was|is|has|does)\b)\w+s|people|staff|children)\b"
# In "how many sales reps", it is not sales that are counted.
_COUNTED = re.compile(rf"\b(?:how many|number of) ({_PLURAL})(?! {_PLURAL})")
_QUANTITY = re.compile(r"\b(?:quantity|qty|units|pieces)\b", re.IGNORECASE)
_OPERATION = (
    rf"{_LOWEST}|{_HIGHEST}|{_PERCENT}\w*"
    r"|\b(?:many|much|number|count|total|sum|average|mean|median|list\w*|show\w*|table|rows?|altogether)\b"
)
_SUBJECT = re.compile(r"\b(?:which|what|top \w+) (\w+)", re.IGNORECASE)
_PER = re.compile(r"\b(?:per|each|by|every) (\w+)", re.IGNORECASE)
_GROUPS = r"\b(?:per|each|by|every|which|who|whose|where|when|what \w+ ha[sd]|break\w*|\w+ly|most|than|to)\b"
_ABOVE = (
    r"over|above|more|greater|higher|larger|after|since|from|least|exceed\w*|between|later|older"
)
_BELOW = (
    r"under|below|less|fewer|lower|smaller|before|until|to|most|between|earlier|younger|cheaper"
)
_NOT = r"\b(?:not|except|outside|excluding|other than|without|non)\b|n't\b"
_OPERATORS = {
    **dict.fromkeys((">", ">="), rf">|\b(?:{_ABOVE})\b"),
    **dict.fromkeys(("<", "<="), rf"<|\b(?:{_BELOW})\b"),
    "!=": _NOT,
}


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
    if has(_CHANGE) or has(_MORE) or has(EITHER):
        show = ["percent change" if has(_PERCENT) else "difference"]
    elif has(_PERCENT) and not any(
        it.is_percent for each in measures.values() for it in each.columns
    ):
        show = ["share of all"]
    elif has(_LOWEST) != has(_HIGHEST) and not per:
        end, day = ("lowest", "earliest") if has(_LOWEST) else ("highest", "latest")
        if subjects := [each for each in named(_SUBJECT, question) if groupings[each].repeats]:
            per, show = subjects, [end]
        elif not compute and not has(r"\b(?:who|most \w+s|total|common|frequent\w*|often)\b"):
            compute, per, show = of(end, day), [""], [""]
    if _is_english(question):
        if not (per or has(_GROUPS) or has(_CHANGE)):
            per = [""]
        if not (show or has(_LOWEST) or has(_HIGHEST) or has(r"\b(?:than|against|versus|compare)")):
            show = [""]
        if not compute and has(r"\b(?:total|sum)\b(?! number)|^how much\b"):
            compute = of("sum of")
    if not (compute or has(_LOWEST) or has(_HIGHEST)):
        compute = _ways_to_count(question, [each.column for each in groupings.values()])
    if not compute and has(_MONEY) and not has(_COUNTING):
        counts = of("count", "count of different")
        compute = [label for label in measures if label not in counts]
    return Choices(compute or list(measures), per or ["", *groupings], show or ["", *SHOWS])


def counting_columns(question: str, columns: Sequence[Column]) -> list[Column]:
    """Find the columns whose figures count what is asked for. Its rows are then not those things.

    "How many beds?" names a column "Beds", but "How many orders?" not one of ids that is called "Order".
    """
    if not (found := _COUNTED.search(question.lower())):
        return []
    figures, noun = list(filter(_may_count, columns)), found[1]
    if named := [each for each in figures if re.search(rf"\b{noun}\b", each.name.lower())]:
        return named
    texts = (each for each in columns if each.kind == "text")
    values = (it for each in texts for term in terms_of(noun) for it in each.by_term.get(term, ()))
    is_value = any(re.search(rf"\b{noun}?\b", each.lower()) for each in values)
    return [each for each in figures if is_value and _QUANTITY.search(each.name)]


def _may_count(column: Column) -> bool:
    """Its cells are whole numbers, perhaps as in "5 / 44", and no money or dates."""
    is_whole = all(re.fullmatch(r"[\d,/ ]+", cell) for cell in column.distinct[:20])
    return is_whole and column.kind != "date"


def _ways_to_count(question: str, columns: Sequence[Column]) -> list[str]:
    """Return the measures for a question that asks how many or how often, where the table shows them."""
    columns, counts = list(dict.fromkeys(columns)), []
    summed = counting_columns(question, columns)
    if not summed and re.search(HOW_OFTEN, question, re.IGNORECASE):
        terms, counts = set(terms_of(question)), ["count"]
        summed = [each for each in columns if each.terms & terms and _may_count(each)]
    return counts + [Measure("sum of", (each,)).label for each in summed if each.kind == "number"]


def is_mostly_about(question: str, names: Sequence[str]) -> bool:
    """Whether most of its words are in these names, apart from those that say what to compute."""
    subject = set(terms_of(re.sub(_OPERATION, " ", question.lower())))
    return 2 * len(subject.intersection(terms_of(" ".join(names)))) > len(subject)


def has_wrong_form(question: str, selection: Selection) -> bool:
    """Whether it would give a plain figure, where a name or a share was asked for."""
    measure, _, grouping, show, _ = selection
    if grouping or show in ("difference", "percent change"):
        return False
    if re.match(r"\W*(?:which|who)\b", question, re.IGNORECASE):
        return measure.operation in ("count", "sum of", "mean of", "median of")
    names = " ".join(each.name for each in measure.columns)
    is_share = show == "share of all" or any(each.is_percent for each in measure.columns)
    asks_share = re.match(r"\W*what (?:share|proportion|fraction|percent\w*) of\b", question, re.I)
    return bool(asks_share and not is_share and not re.search(f"%|{_PERCENT}", names, re.I))


def is_allowed(condition: Condition, question: str) -> bool:
    text, mention = question.lower(), condition.mention.lower()
    if not _is_english(question):
        return True
    if condition.shown == "empty":
        return bool(re.search(r"\b(?:empty|blank|missing|without|no|not|lack\w*)\b", text))
    if not mention:
        # "Unpaid" may stand for Paid = no, and "refunded" for Status = returned.
        is_flag = len(condition.column.distinct) <= 2 and condition.column.name.lower() in text
        return is_flag or bool(
            re.search(r"\b(?:is|are|was|were|been) (?:not |still )?\w+ed\b", text)
        )
    if condition.operator == "=" and re.search(
        rf"(?:{_NOT}) (?:\w+ ){{0,2}}{re.escape(mention)}", text
    ):
        return False
    return bool(re.search(_OPERATORS.get(condition.operator, ""), text))


def _is_english(question: str) -> bool:
    words = re.findall(r"[^\W\d]+", question.lower())
    return 4 * sum(word in STOP_WORDS for word in words) >= len(words)


def _is_named(grouping: Grouping, terms: set[str]) -> bool:
    if grouping.period:
        return bool(terms.intersection(terms_of(grouping.period)))
    return bool(terms & grouping.column.terms) and grouping.column.kind != "number"
