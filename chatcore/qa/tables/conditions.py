"""Lists the filters that a question could mean, from the values, numbers and dates that it names."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatcore.qa.numbers import numbers_in
from chatcore.qa.tables.columns import Column
from chatcore.qa.tables.periods import periods_in
from chatcore.retrieval.terms import terms_of

_FEW_VALUES = 12
_MAX_NAMED = 12
_MAX_VALUE_CHARACTERS = 80
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_MAX_SHARING = 1000  # A word that more values share, as in "Customer 17", picks out none.


class Condition(NamedTuple):
    column: Column
    operator: str
    shown: str
    values: tuple[str, ...] = ()  # A text column's cell must be one of these.
    low: float = 0  # Any other's is compared with this range. Under 10,000, a date's is MMDD.
    high: float = 0
    mention: str = ""  # These words of the question suggested it.

    @property
    def label(self) -> str:
        return f"{self.column.name} {self.operator} {self.shown}"

    @property
    def is_alternative(self) -> bool:
        """A row has one value in a column, so two such conditions on it mean either."""
        return self.operator in ("=", "in", "contains")

    def holds(self) -> NDArray[np.bool_]:
        column = self.column
        if column.kind == "text" or self.shown == "empty":
            wanted = set(self.values)
            is_in = np.fromiter((key in wanted for key in column.keys), bool, len(column.keys))
            return ~is_in if self.operator == "!=" else is_in
        is_yearless = column.kind == "date" and self.low < 10_000
        values = column.values % 10_000 if is_yearless else column.values
        if compare := _COMPARISONS.get(self.operator):
            return compare(values, self.high if self.operator in (">", "<=") else self.low)
        return (self.low <= values) & (values <= self.high)


def conditions_for(question: str, columns: Sequence[Column]) -> dict[str, Condition]:
    """Return them by their labels."""
    terms = set(terms_of(question))
    named = [each for column in columns for each in _named_values(question, terms, column)]
    covered = {term for each in named for term in terms_of(each.mention)}
    covered |= {term for column in columns for term in column.terms}
    found = list(named)
    for column in columns:
        if column.kind == "text":
            found += _partial_values(question, terms - covered, column)
            # The question may say "unpaid" for Paid = no, or be in another language.
            if len(column.distinct) <= _FEW_VALUES:
                found += (_equals(column, "=", each, "") for each in column.distinct)
        if column.terms & terms and "" in column.cells:
            found.append(Condition(column, "=", "empty", ("",)))
    dated: set[int] = set()
    for column in (each for each in columns if each.kind == "date"):
        for period in periods_in(question, column.is_day_first is not False)[:_MAX_NAMED]:
            mention, span, name, low, high = period
            found += (
                Condition(column, it, name, (), low, high, mention) for it in ("in", *_COMPARISONS)
            )
            # A bare year may be an amount too, unless it follows "in".
            is_date = not mention.isdigit() or question[: span.start].lower().endswith(" in ")
            dated.update(span if is_date else ())
    spelt = (
        it for it in numbers_in(question) if it.text.lower() != "one" and it.start not in dated
    )
    for number in list(spelt)[:_MAX_NAMED]:
        value = (
            -number.value if re.search(r"(?<!\w)-\W?$", question[: number.start]) else number.value
        )
        found += (
            Condition(column, sign, f"{value:.15g}", (), value, value, number.text)
            for column in columns
            if column.kind == "number"
            for sign in ("=", *_COMPARISONS)
        )
    return {each.label: each for each in reversed(found)}


def _equals(column: Column, sign: str, value: str, mention: str) -> Condition:
    return Condition(column, sign, value[:_MAX_VALUE_CHARACTERS], (value,), mention=mention)


def _named_values(question: str, terms: set[str], column: Column) -> Iterator[Condition]:
    if column.kind != "text":
        return
    lists = (column.by_term.get(term, ()) for term in sorted(terms))
    sharing = dict.fromkeys(key for keys in lists if len(keys) <= _MAX_SHARING for key in keys)
    # "Customer 1" and "Customer A" share their only term with many, so their letters must be there.
    values = [key for key in sharing if _is_named(key, question, terms)]
    if len(column.distinct) <= 100:
        codes = (each for each in column.distinct if not terms_of(each))
        values += (
            each for each in codes if re.search(rf"(?<=\W){re.escape(each)}(?!\w)", question)
        )
    left = question.lower()
    for value in sorted(values, key=len, reverse=True)[:_MAX_NAMED]:
        # "North" is not named where the question has it only in "North East".
        if value.lower() in question.lower() and value.lower() not in left:
            continue
        left = left.replace(value.lower(), " ")
        yield from (_equals(column, sign, value, value) for sign in ("=", "!="))


def _is_named(value: str, question: str, terms: set[str]) -> bool:
    if not terms.issuperset(terms_of(value)):
        return False
    short = (word for word in re.findall(r"\w+", value) if not terms_of(word))
    return all(re.search(rf"\b{word}\b", question, re.IGNORECASE) for word in short)


def _partial_values(question: str, terms: set[str], column: Column) -> Iterator[Condition]:
    words = {term: word for word in re.findall(r"\w+", question) for term in terms_of(word)}
    for term in sorted(terms & column.by_term.keys() & words.keys())[:_MAX_NAMED]:
        if not term.isdigit():
            word = words[term]
            yield Condition(column, "contains", word, tuple(column.by_term[term]), mention=word)
