"""A question to a table of records: the model picks filters, a measure and a grouping from lists."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import Any

from chatcore.llm.prompter import Prompter
from chatcore.qa.markup import literal
from chatcore.qa.numbers import numbers_in
from chatcore.qa.prompts import Prompt, closed_object, prompt_after_examples
from chatcore.qa.tables.calculation import Computed
from chatcore.qa.tables.columns import Column, Columns
from chatcore.qa.tables.conditions import Condition, conditions_for
from chatcore.qa.tables.evaluation import (
    MAX_LISTED_ROWS,
    Grouping,
    Measure,
    Selection,
    evaluate,
)
from chatcore.qa.tables.wording import (
    allowed_choices,
    counting_columns,
    has_wrong_form,
    is_allowed,
    is_mostly_about,
)
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.terms import terms_of

MAX_COLUMNS = 24  # Of a wider table, those that the question names are offered, and the first.
_MAX_FACTORS = 6
_MAX_FILTERS = 4
_MAX_SHOWN_VALUES = 4
_MAX_READ_ROWS = 80  # The model can find its way in a table of this size, if a query finds no row.
_TOP = re.compile(r"\btop (\w+)|\b(\w+) (?:\w{2,}est|most|least)\b", re.IGNORECASE)
_NAME = re.compile(
    r"(?<=\w )[A-Z][a-z]\w*|\b\d[\d,.]*\b|(?<=\b(?:in|at) )[a-z]+(?=\W*$)|\b(?:second|third)\b"
)
_RELATIVE_PERIOD = re.compile(
    r"\b(?:first|last|past|next|previous|this|current) (?:\w+ )?(?:day|week|month|quarter|half|year)s?\b"
    r"|\b(?:today|yesterday)\b",
    re.IGNORECASE,
)
_NO_FILTER = frozenset(terms_of("total sum sheet table file document list data average percent"))
_RANGE = re.compile(r"\bfrom\b.*\b(?:to|until|through)\b|\bbetween\b", re.IGNORECASE)
_EXAMPLE_TABLE = (
    "Table with the columns:\nShip (text): Gull, Tern, Skua, …\nPort (text): Cork, Oban\n"
    "Sailed (date): 2011-05-03, …\nCrew (number): 12, 7, …\nFee (number): 310, 95.5, …"
)
_EXAMPLES = {
    "How many ships left Cork with over 10 crew?": ("count", ["Port = Cork", "Crew > 10"], "", ""),
    "What were the fees in June 2011?": ("sum of Fee", ["Sailed in June 2011"], "", ""),
    "Which port took the most in fees?": ("sum of Fee", [], "Port", "highest"),
    "Which ship has the smallest crew?": ("lowest Crew", [], "", ""),
    "Average crew by port": ("mean of Crew", [], "Port", ""),
    "Which ships sailed from Oban?": ("list", ["Port = Oban"], "", ""),
    "What percentage left Oban?": ("count", ["Port = Oban"], "", "share of all"),
    "How many more left Cork than Oban?": (
        "count",
        ["Port = Cork", "Port = Oban"],
        "Port",
        "difference",
    ),
}


class TableQuery:
    """A long table takes seconds to type and index, so nothing is done until the answer runs."""

    settled = None

    def __init__(
        self,
        document_id: str,
        columns: Callable[[], Columns],
        query: Query,
        is_amid_prose: bool = False,
    ) -> None:
        self._is_amid_prose = is_amid_prose
        self._document_id = document_id
        self._columns = columns
        self._question, self._asked = query.own_text, query.text

    @cached_property
    def schema(self) -> dict[str, Any]:
        filters = {"items": {"enum": list(self._conditions)}} if self._conditions else {}
        allowed = allowed_choices(self._asked, _measures(self._offered), _groupings(self._offered))
        properties = {
            "compute": {"enum": allowed.compute},
            "where": {"type": "array", "maxItems": _MAX_FILTERS if filters else 0, **filters},
            "per": {"enum": allowed.per},
            "show": {"enum": allowed.show},
        }
        return closed_object(properties)

    def prompt(self, prompter: Prompter) -> Prompt:
        request = f"Turn each question about a table into a query.\n\n{_EXAMPLE_TABLE}\n\n"
        examples = {
            asked: json.dumps(dict(zip(self.schema["required"], choice, strict=True)))
            for asked, choice in _EXAMPLES.items()
        }
        lines = ["Now another table, with the columns:", *map(_describe, self._offered)]
        about = [(self._document_id, "\n".join(lines))]
        return prompt_after_examples(prompter, request, examples, self._asked, about)

    def compute(self, choice: dict[str, Any]) -> Computed | None:
        conditions = [self._conditions[label] for label in dict.fromkeys(choice["where"])]
        conditions.sort(key=lambda each: self._asked.lower().find(each.mention.lower()))
        measure = _measures(self._offered)[choice["compute"]]
        grouping, show = _groupings(self._offered).get(choice["per"]), choice["show"]
        if show not in ("difference", "percent change") and _RANGE.search(self._asked):
            conditions = _with_range(conditions)
        counts = (it for pair in _TOP.findall(self._question) for it in numbers_in("".join(pair)))
        top = next((each for each in counts if each.value <= MAX_LISTED_ROWS), None)
        selection = Selection(measure, conditions, grouping, show, int(top.value) if top else 1)
        result, table = evaluate(self._columns(), selection), self._columns().table
        unused = [it for it in self._unused(conditions, grouping) if not top or it != top.text]
        is_amiss = (
            result.is_beside_the_point
            or has_wrong_form(self._question, selection)
            or self._misses_the_subject(selection)
        )
        if len(table.rows) <= _MAX_READ_ROWS and (unused or not result.rows or is_amiss):
            return None
        doubt = f" No filter was found for {literal(', '.join(unused))}." if unused else ""
        doubt += " This may not be what the question asks for." * is_amiss
        rows = tuple(
            Passage(self._document_id, table.row_starts[row], table.row_ends[row])
            for row in result.rows
        )
        return Computed(result.text + doubt, rows, result.is_sure and not unused and not is_amiss)

    def _misses_the_subject(self, selection: Selection) -> bool:
        """Any table's rows can be counted, listed or added up, also where they are not what is meant."""
        measure, conditions, grouping, *_ = selection
        if measure.operation in ("count", "list") and counting_columns(self._asked, self._offered):
            return True
        if measure.operation == "count" and grouping and not grouping.repeats:
            return True
        names = [(table := self._columns().table).caption, *table.headers]
        is_meant = conditions or grouping or is_mostly_about(self._asked, names)
        return self._is_amid_prose and not is_meant

    @cached_property
    def _offered(self) -> list[Column]:
        terms, columns = set(terms_of(self._asked)), self._columns().all
        chosen = sorted(columns, key=lambda each: not each.terms & terms)[:MAX_COLUMNS]
        return [each for each in columns if each in chosen]

    @cached_property
    def _conditions(self) -> dict[str, Condition]:
        """In "And in the south?" the new value takes the place of the earlier one in its column."""
        found, own = conditions_for(self._asked, self._offered), self._question.lower()
        found = {label: each for label, each in found.items() if is_allowed(each, self._asked)}
        renewed = {it.column for it in found.values() if it.mention and it.mention.lower() in own}
        return {
            label: each
            for label, each in found.items()
            if each.column not in renewed
            or (each.mention or each.shown).lower() in own
            or self._asked == self._question
        }

    def _unused(self, conditions: list[Condition], grouping: Grouping | None) -> list[str]:
        """List the names and numbers in the question that the result takes no account of."""
        table = self._columns().table
        used = [*table.headers, table.caption, *(f"{it.label} {it.mention}" for it in conditions)]
        if grouping:
            used += (it.mention for it in self._conditions.values() if it.column is grouping.column)
        known = set(terms_of(" ".join(used)))
        words = _NAME.findall(self._question)
        # German gives every noun a capital, so only a question in the table's language is held to this.
        if not known.intersection(terms_of(self._question)):
            words = [each for each in words if each[0].isdigit()]
        named = (it.mention for it in self._conditions.values() if it.operator == "!=")
        words += (each for each in named if each.lower() in self._question.lower())
        unused = [it for it in dict.fromkeys(words) if not set(terms_of(it)) <= known | _NO_FILTER]
        # A header such as "Month" would make these seem known, though no row was chosen by them.
        spelt = " ".join(used).lower()
        return unused + [
            it for it in _RELATIVE_PERIOD.findall(self._question) if it.lower() not in spelt
        ]


def _with_range(conditions: list[Condition]) -> list[Condition]:
    """In "from March to May", two periods stand for all that lies between them."""
    periods = [each for each in conditions if each.operator == "in"]
    if (
        len(periods) != 2
        or periods[0].column is not periods[1].column
        or periods[0].low > periods[1].low
    ):
        return conditions
    ends = [periods[0]._replace(operator=">="), periods[1]._replace(operator="<=")]
    return [each for each in conditions if each not in periods] + ends


def _measures(columns: list[Column]) -> dict[str, Measure]:
    numbers = [each for each in columns if each.kind == "number"]
    measures = [Measure("count"), Measure("list")]
    for column in columns:
        operations = {
            "number": ("sum of", "mean of", "median of", "highest", "lowest"),
            "date": ("earliest", "latest"),
            "text": (),
        }[column.kind]
        measures += (Measure(each, (column,)) for each in (*operations, "count of different"))
    # A sheet often has quantities and prices, but no column for their product.
    pairs = combinations(numbers, 2) if len(numbers) <= _MAX_FACTORS else ()
    measures += (Measure(name, pair) for pair in pairs for name in ("sum of", "mean of", "highest"))
    return {each.label: each for each in measures}


def _groupings(columns: list[Column]) -> dict[str, Grouping]:
    groupings = [Grouping(each) for each in columns]
    dates = (each for each in columns if each.kind == "date")
    groupings += (Grouping(each, period) for each in dates for period in ("year", "month"))
    return {each.label: each for each in groupings}


def _describe(column: Column) -> str:
    values = column.distinct if column.kind == "text" else list(filter(None, column.cells[:20]))
    count = _MAX_SHOWN_VALUES if column.kind == "text" else 1
    shown = [each[:30] for each in values[:count]] + ["…"] * (len(values) > count)
    return f"{column.name} ({column.kind}): {', '.join(shown)}"
