"""A question to a statement's table: an operation, and the figures that it takes.

The question's words settle both where they can. The model picks among what they leave open.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection
from typing import Any

from chatcore.documents.table import Table
from chatcore.llm.prompter import Prompter
from chatcore.qa.markup import literal
from chatcore.qa.numbers import format_number
from chatcore.qa.prompts import Prompt, closed_object, prompt_after_examples
from chatcore.qa.tables.calculation import Computed
from chatcore.qa.tables.figures import Figure, figures_of, named_figures, years_in
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.terms import terms_of

_CHANGE = (
    r"(?:change|increase|decrease|gr[oe]w|decline|rise|rose|fall|fell|drop|difference|differ\b)"
)
_PERCENT = r"(?:\bper ?cent\w*|%)"
# The first that matches counts.
_CUES = {
    "percent change": rf"{_PERCENT}.*\b(?:{_CHANGE}|than\b)|\b{_CHANGE}.*{_PERCENT}|\bgrowth rate",
    "difference": rf"\b{_CHANGE}|\bhow (?:much|many) (?:more|less|fewer|higher|lower)\b",
    "mean": r"\baverage|\bmean\b(?! ?\?)",
    "share": rf"{_PERCENT}|\b(?:proportion|share|fraction) of\b",
    "ratio": r"\bratio\b",
    "sum": r"\b(?:total|sum|combined|altogether|together)\b",
}
_PLAIN = re.compile(
    "|".join([*_CUES.values(), "much|many|net|overall|higher|lower"]), re.IGNORECASE
)
_TOTAL = re.compile(r"\btotal\b|\(all\)", re.IGNORECASE)
_OF_MANY = ("mean", "sum")
_LOOKUP = "look up"
_MAX_OFFERED = 24
_REQUEST = "Pick the operation and the figures that answer each question.\n\n"
_EXAMPLES = {
    "Figures:\nWheat, 2011\nWheat, 2012\nWheat straw, 2011\nWheat straw, 2012\n"
    "Question: How did wheat change from 2011 to 2012?": (
        "difference",
        ["Wheat, 2011", "Wheat, 2012"],
    ),
    "Figures:\nRent, Office\nRent, Shop\nRent, Total\nQuestion: What is the total rent?": (
        _LOOKUP,
        ["Rent, Total"],
    ),
    "Figures:\nDay visitors, May\nNight visitors, May\nVisitors' cars, May\n"
    "Question: How many visitors came in all?": (
        "sum",
        ["Day visitors, May", "Night visitors, May"],
    ),
}


class Formula:
    def __init__(
        self, document_id: str, table: Table, question: str, operation: str, offered: list[Figure]
    ) -> None:
        self._document_id = document_id
        self._table = table
        self._question = question
        self._offered = {each.label: each for each in reversed(offered[:_MAX_OFFERED])}
        labels = list(self._offered)[::-1]
        rows, columns = {each.row for each in offered}, {each.column for each in offered}
        is_plain = len(offered) == 2 or (operation in _OF_MANY and len(rows) == 1 < len(columns))
        self.settled = (
            {"operation": operation, "figures": labels} if operation and is_plain else None
        )
        operations = [operation, _LOOKUP] if operation == "sum" else [operation]
        counts = {"minItems": 2, "maxItems": 2} if operation and operation not in _OF_MANY else {}
        figures = {
            "type": "array",
            "items": {"enum": labels},
            "minItems": 1,
            "maxItems": len(labels),
        }
        chosen = {"enum": operations if operation else [_LOOKUP, *_CUES]}
        self.schema = closed_object({"operation": chosen, "figures": figures | counts})

    def prompt(self, prompter: Prompter) -> Prompt:
        examples = {
            asked: json.dumps({"operation": operation, "figures": figures})
            for asked, (operation, figures) in _EXAMPLES.items()
        }
        asked = "\n".join(["Figures:", *reversed(self._offered), f"Question: {self._question}"])
        return prompt_after_examples(prompter, _REQUEST, examples, asked)

    def compute(self, choice: dict[str, Any]) -> Computed | None:
        operation = choice["operation"]
        figures = [self._offered[label] for label in dict.fromkeys(choice["figures"])]
        if (
            operation == _LOOKUP
            or len(figures) < 2
            or (len(figures) > 2 and operation not in _OF_MANY)
        ):
            return None  # An answer in words says more about a single figure.
        figures = _in_order(operation, figures, self._question)
        try:
            result, working = _work_out(operation, figures)
        except ZeroDivisionError:
            return None
        listed = "\n".join(f"- {literal(each.label)}: {literal(each.shown)}" for each in figures)
        starts, ends = self._table.row_starts, self._table.row_ends
        rows = (Passage(self._document_id, starts[each.row], ends[each.row]) for each in figures)
        text = f"{result}: {working}\n\n{listed}"
        return Computed(text, tuple(dict.fromkeys(rows)), self._is_as_asked(operation, figures))

    def _is_as_asked(self, operation: str, figures: list[Figure]) -> bool:
        rest, terms = _without_names(self._question, figures), terms_of(self._question)
        # "The change in the average" and a compound rate take more than one operation.
        if (
            all(re.search(_CUES[it], rest, re.I) for it in ("mean", "difference"))
            or "compound" in rest
        ):
            return False
        is_in_line = 1 in (len({it.row for it in figures}), len({it.column for it in figures}))
        totals = {it.row for it in figures if _TOTAL.search(it.row_name)}
        adds_total_to_part = (
            operation in _OF_MANY and totals and totals != {it.row for it in figures}
        )
        if not is_in_line or adds_total_to_part:
            return False
        years = {year for each in figures for year in years_in(each.label)}
        if years and not years.issuperset(years_in(self._question)):
            return False
        # "Staff costs" are not the row "Costs", and a row that only the search found may be any.
        known = set(
            terms_of(" ".join([self._table.caption, *self._table.headers, *self._table.rows]))
        )
        names = {term for each in figures for term in terms_of(each.row_name)}
        words = re.findall(r"([^\W\d]+) (?=(\w+))", self._question)
        return (bool(names.intersection(terms)) or not self._question.isascii()) and not any(
            names.intersection(terms_of(word))
            and set(terms_of(before)) - known
            and not _PLAIN.match(before)
            for before, word in words
        )


def plan_formula(
    document_id: str, table: Table, question: str, found_rows: Collection[int], computes: bool
) -> Formula | None:
    """None means that the question asks for one figure, which is answered in words."""
    figures = figures_of(table)
    named = named_figures(figures, question, found_rows, spans_years=False)
    rest = _without_names(question, named)
    operation = next((name for name, cue in _CUES.items() if re.search(cue, rest, re.I)), "")
    if operation in _OF_MANY:
        named = named_figures(figures, question, found_rows, spans_years=True)
        # A total must not be added to its own parts.
        named = (
            [it for it in named if not _TOTAL.search(it.row_name)] or named
            if len({it.row for it in named}) > 2
            else named
        )
    if not operation and len(named) == 2 and re.search(_CUES["sum"], question, re.IGNORECASE):
        operation = "sum" if named[0].row == named[1].row and named[0].year != named[1].year else ""
    if len(named) == 1 and operation in ("difference", "percent change") and named[0].year:
        # A change "in 2019" is one from the year before.
        (later,) = named
        in_line = (it for it in figures if it.row == later.row or it.column == later.column)
        named += (it for it in in_line if it.year == later.year - 1)
    elif len(named) == 1 and operation == "share":
        in_line = (it for it in figures if it.column == named[0].column and it != named[0])
        named += (it for it in in_line if _TOTAL.search(it.row_name))
    if len(named) == 1 and operation in ("difference", "percent change"):
        named = [each for each in figures if each.row == named[0].row]
    if len(named) < 2 or not (operation or (computes and not question.isascii())):
        return None
    return Formula(document_id, table, question, operation, named)


def _without_names(question: str, figures: list[Figure]) -> str:
    """In "the weighted average price", a row's name holds a word that looks like an operation."""
    names = " ".join(each.label for each in figures).lower().replace("%", " percent percentage ")
    for word in set(re.findall(r"[a-z]+", names)):
        question = re.sub(rf"\b{word}\b", "_", question, count=1, flags=re.IGNORECASE)
    return question


def _in_order(operation: str, figures: list[Figure], question: str) -> list[Figure]:
    """The old comes before the new, and the part before the whole."""

    def place(figure: Figure) -> float:
        others = " ".join(each.label for each in figures if each is not figure).lower().split()
        own = (word.strip(",") for word in figure.label.lower().split() if word not in others)
        places = (question.lower().find(word) for word in own if len(word) > 2)
        return min((each for each in places if each >= 0), default=math.inf)

    as_asked = sorted(figures, key=place)
    if operation == "share":
        whole = re.search(
            r"(?:percent\w*|%|proportion|share|fraction) of\b", question, re.IGNORECASE
        )
        after = [each for each in as_asked if whole and whole.end() <= place(each) < math.inf]
        if after and place(as_asked[-1]) < math.inf:
            return sorted(figures, key=lambda each: each is after[0])
        return sorted(figures, key=lambda each: abs(each.value))
    if operation == "ratio":
        return as_asked
    has_than = re.search(r"\bthan\b", question, re.IGNORECASE)
    if not has_than and len({each.year for each in figures} - {0}) == len(figures):
        return sorted(figures, key=lambda each: each.year)
    is_comparison = has_than or re.search(r"\bdifference\b|\bcompared\b", question, re.IGNORECASE)
    return as_asked[::-1] if is_comparison and operation not in _OF_MANY else as_asked


def _work_out(operation: str, figures: list[Figure]) -> tuple[str, str]:
    values = [each.value for each in figures]
    written = [f"{each:,.10g}" if abs(each) < 1e10 else f"{each:,.2f}" for each in values]
    terms = [f"({each})" if each[0] == "-" else each for each in written]
    unit = "%" * all("%" in each.shown for each in figures)
    if operation == "sum":
        return f"**{format_number(math.fsum(values))}{unit}**", " + ".join(terms)
    if operation == "mean":
        mean = format_number(math.fsum(values) / len(values))
        return f"**{mean}{unit}**", f"({' + '.join(terms)}) / {len(values)}"
    (first, second), (old, new) = values, terms
    if operation == "ratio":
        return f"**{format_number(first / second)}**", f"{old} / {new}"
    if operation == "share":
        return f"**{format_number(100 * first / second)}%**", f"{old} / {new}"
    change = format_number(second - first) + " percentage points" * bool(unit)
    if operation == "difference" and not first:
        return f"**{change}**", f"{new} - {old}"
    percent = f"{format_number(100 * (second - first) / abs(first))}%"
    if operation == "difference":
        return f"**{change}** ({percent})", f"{new} - {old}"
    return f"**{percent}** ({change})", f"({new} - {old}) / {written[0].lstrip('-')}"
