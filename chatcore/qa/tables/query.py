"""A question to a table of records: the model picks filters, a measure and a grouping from lists."""

from __future__ import annotations

import json
import re
from itertools import combinations
from typing import Any

from chatcore.llm.prompter import Prompter
from chatcore.qa.markup import literal
from chatcore.qa.prompts import Prompt, prompt_after_examples
from chatcore.qa.tables.calculation import Computed
from chatcore.qa.tables.columns import Column, Columns
from chatcore.qa.tables.conditions import Condition, conditions_for
from chatcore.qa.tables.evaluation import SHOWS, Grouping, Measure, Selection, evaluate
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.terms import terms_of

MAX_COLUMNS = 24  # Of a wider table, those that the question names are offered, and the first.
_MAX_FACTORS = 6
_MAX_FILTERS = 4
_MAX_SHOWN_VALUES = 4
_MAX_READ_ROWS = 80  # The model can find its way in a table of this size, if a query finds no row.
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
    def __init__(self, document_id: str, columns: Columns, query: Query) -> None:
        self._document_id = document_id
        self._columns = columns
        self._question, asked = query.own_text, query.text
        terms = set(terms_of(asked))
        chosen = sorted(columns.all, key=lambda each: not each.terms & terms)[:MAX_COLUMNS]
        offered = [each for each in columns.all if each in chosen]
        self._conditions = conditions_for(asked, offered)
        self._measures = _measures(offered)
        self._groupings = _groupings(offered)
        filters = {"items": {"enum": list(self._conditions)}} if self._conditions else {}
        properties = {
            "compute": {"enum": list(self._measures)},
            "where": {"type": "array", "maxItems": _MAX_FILTERS if filters else 0, **filters},
            "per": {"enum": ["", *self._groupings]},
            "show": {"enum": ["", *SHOWS]},
        }
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
        self.settled: dict[str, Any] | None = None
        self._offered, self._asked = offered, asked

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
        measure, grouping = self._measures[choice["compute"]], self._groupings.get(choice["per"])
        result = evaluate(self._columns, Selection(measure, conditions, grouping, choice["show"]))
        table, unused = self._columns.table, self._unused(conditions, grouping)
        if len(table.rows) <= _MAX_READ_ROWS and (unused or not result.rows):
            return None
        doubt = f" No filter was found for {literal(', '.join(unused))}." if unused else ""
        rows = tuple(
            Passage(self._document_id, table.row_starts[row], table.row_ends[row])
            for row in result.rows
        )
        return Computed(result.text + doubt, rows, result.is_sure and not unused)

    def _unused(self, conditions: list[Condition], grouping: Grouping | None) -> list[str]:
        """List the names and numbers in the question that the result takes no account of."""
        table = self._columns.table
        used = [*table.headers, table.caption, *(f"{it.label} {it.mention}" for it in conditions)]
        if grouping:
            used += (it.mention for it in self._conditions.values() if it.column is grouping.column)
        known = set(terms_of(" ".join(used)))
        words = re.findall(r"(?<=\w )[A-Z][a-z]\w*|(?<!top )\b\d[\d,.]*\b", self._question)
        # German gives every noun a capital, so only a question in the table's language is held to this.
        if not known.intersection(terms_of(self._question)):
            words = [each for each in words if each[0].isdigit()]
        named = (it.mention for it in self._conditions.values() if it.operator == "!=")
        words += (each for each in named if each.lower() in self._question.lower())
        return [each for each in dict.fromkeys(words) if not known.issuperset(terms_of(each))]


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
