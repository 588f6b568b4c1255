"""Whatever a table holds, a question says and a model picks, there is a result or none, and no crash."""

import csv
import io
import json
import os
import random
import re

import pytest

from chatcore.documents import worker
from chatcore.documents.document import parse_document
from chatcore.documents.readers.main import _do
from chatcore.qa.tables.columns import Columns
from chatcore.qa.tables.formula import plan_formula
from chatcore.qa.tables.query import TableQuery
from chatcore.retrieval.query import make_query

CELLS = {
    "number": [
        "0",
        "-0",
        "1",
        "7",
        "-3",
        "1,250",
        "(100)",
        "12.5",
        "4%",
        "$5",
        "€7",
        "1e308",
        "1e-320",
        "99999999999999999999999",
        "½",
        "٣",
        "nan",
        "inf",
    ],
    "date": [
        "2024-01-15",
        "2024-02-29",
        "31/12/2023",
        "01/02/2024",
        "March 2024",
        "0001-01-01",
        "9999-12-31",
        "2024-13-45",
    ],
    "text": [
        "North",
        "south",
        "Ada Marsh",
        "Total",
        "yes",
        "no",
        "a = b",
        "(",
        "[x",
        "*",
        "\\",
        "渡轮",
        "İ",
        "Total Oil",
        "2023",
    ],
    "gap": ["", " ", "-", "n/a"],
}
HEADERS = [
    "Fee",
    "Price",
    "Date",
    "Region",
    "Name",
    "Total",
    "2023",
    "2024",
    "%",
    "",
    "Fee (net",
    "Fee",
    "Month",
    "count",
]
WORDS = [
    "how many",
    "total",
    "average",
    "median",
    "highest",
    "lowest",
    "top 3",
    "top 0",
    "top 2.5",
    "per",
    "by month",
    "list",
    "percent change",
    "difference",
    "ratio",
    "share of",
    "between",
    "and",
    "from",
    "to",
    "not",
    "over",
    "under",
    "at least",
    "before",
    "after",
    "in",
    "Q1",
    "Q5",
    "February 30",
    "December",
    "last year",
    "than",
    "more",
    "which",
    "different",
    "0000",
    "1e999",
    "?",
    "(",
]


def any_table(lots, is_statement):
    kinds = ["text", *lots.choices(["number", "number", "date", "text"], k=lots.randint(1, 4))]
    headers = lots.choices(HEADERS, k=len(kinds))
    if is_statement:
        kinds, headers = ["text", "number", "number"], ["", "2023", "2024"]
    rows = [
        [
            lots.choice(CELLS[kind if lots.random() < 0.9 else lots.choice(list(CELLS))])
            for kind in kinds
        ]
        for _ in range(lots.choice([1, 2, 6] if is_statement else [1, 6, 90]))
    ]
    csv.writer(out := io.StringIO()).writerows([headers, *rows])
    return out.getvalue(), [*headers, *(cell for row in rows[:4] for cell in row)]


def any_choice(lots, schema):
    if "enum" in schema:
        return lots.choice(schema["enum"])
    if schema["type"] == "array":
        count = lots.randint(schema.get("minItems", 0), schema["maxItems"])
        return [any_choice(lots, schema["items"]) for _ in range(count)]
    return {name: any_choice(lots, each) for name, each in schema["properties"].items()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ODD_TABLES", "8"))))
def test_any_choice_on_any_table(seed, monkeypatch):
    # A process for each table would take most of the time.
    monkeypatch.setattr(
        worker,
        "run",
        lambda asked, data, _=None: (json.loads(json.dumps(_do(asked, data)[0])), b""),
    )
    lots, num_results = random.Random(seed), 0
    for number in range(12):
        text, cells = any_table(lots, is_statement=number % 3 == 0)
        for table in parse_document("a.csv", text.encode()).tables:
            columns = Columns(table)
            for _ in range(8):
                words = lots.choices(WORDS, k=3) + lots.choices(cells, k=lots.randint(1, 4))
                question = " ".join(lots.sample(words, len(words)))
                query = TableQuery("d", lambda columns=columns: columns, make_query(question))
                for calculation in filter(
                    None, [query, plan_formula("d", table, question, [0], True)]
                ):
                    for _ in range(4):
                        choice = calculation.settled or any_choice(lots, calculation.schema)
                        if computed := calculation.compute(choice):
                            num_results += 1
                            is_absurd = re.search(r"\b(?:nan|inf)%", computed.text)
                            assert not is_absurd, (text, question, choice)
    assert num_results
