"""A question about several files: each is asked by itself, and our own code joins the answers."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import NamedTuple

from dateutil import parser

from chatcore.llm.generation import Generation
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.excerpts import choose_excerpts, quote
from chatcore.qa.markup import literal, table_head, table_row
from chatcore.qa.numbers import format_number, numbers_in
from chatcore.qa.prompts import prompt_after_examples
from chatcore.qa.steps import Steps
from chatcore.qa.support import check_answer
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import make_query
from chatcore.text import counted

_NOT_STATED = "not stated"
_CELL_TOKENS = 40
_NUM_EXCERPTS = 2
_JOINS = ("list", "yes", "no", "highest", "lowest", "sum", "mean")
_SPLIT_SCHEMA = {
    "type": "object",
    "properties": {"ask": {"type": "string", "maxLength": 200}, "join": {"enum": list(_JOINS)}},
    "required": ["ask", "join"],
    "additionalProperties": False,
}
_SPLIT_REQUEST = (
    "I have many files. Turn my question into one to ask of a single file, and say how to join the "
    "answers.\n\n"
)
_SPLITS = {
    "Which of these allow smoking?": ("Is smoking allowed?", "yes"),
    "List the author of each": ("Who is the author?", "list"),
    "What is the fee in each file? Which is lowest?": ("What is the fee?", "lowest"),
    "How many reports are not signed?": ("Is it signed?", "no"),
    "Which offer ends last?": ("When does the offer end?", "highest"),
    "What do all the bills come to?": ("What is the amount of the bill?", "sum"),
}
_CELL_REQUEST = f'Answer from each text in a few words, or with "{_NOT_STATED}".\n\n'
_CELL_EXAMPLES = {
    "Question: What is the fee?\nText: Entry costs $4 a day. We open at nine.": "$4 a day",
    "Question: Who signed it?\nText: The hall is closed on Mondays.": _NOT_STATED,
    "Question: Is smoking allowed?\nText: Guests must not smoke indoors.": "no",
    "Question: Is there a lift?\nText: The kitchen is new. Meals are served daily.": _NOT_STATED,
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d|(?:\d\d?\w* )?\b[A-Z][a-z]{2,8}\.? (?:\d\d?\w*, )?\d{4}\b")


class _Row(NamedTuple):
    name: str
    cell: str
    source: Passage | None
    is_supported: bool


def answer_across(steps: Steps) -> None:
    plan, answer = steps.plan, steps.answer
    assert plan.query and plan.evidence
    answer.stage = "Working out what to ask each file…"
    examples = {text: json.dumps({"ask": a, "join": b}) for text, (a, b) in _SPLITS.items()}
    prompt = prompt_after_examples(steps.llm.prompter, _SPLIT_REQUEST, examples, plan.query.text)
    split = steps.choose(prompt, _SPLIT_SCHEMA) or {"ask": plan.query.text, "join": "list"}
    question, join, files = split["ask"], split["join"], plan.evidence.given
    query, encoders, index = make_query(question), steps.llm.encoders, steps.corpus.index
    vector = encoders.embed([question])[0] if encoders else None
    excerpts: list[list[Passage]] = []

    def ask(file: Passage) -> Generation:
        within, prompter = index.within([file]), steps.llm.prompter
        found = choose_excerpts(
            prompter, steps.corpus, within, query, encoders, vector, _NUM_EXCERPTS
        )
        excerpts.append(found := found or within.opening(_NUM_EXCERPTS))
        text = "\n".join(quote(steps.corpus, sorted(found), is_named=False))
        # The question stands before the text, so that all files share its KV.
        asked = f"Question: {question}\nText: {text}"
        tokens, spans, _ = prompt_after_examples(prompter, _CELL_REQUEST, _CELL_EXAMPLES, asked)
        return steps.start(tokens, GenerationOptions(_CELL_TOKENS, stop=("\n",)), spans)

    rows = []
    answer.stage = f"Asking each file: 0 of {len(files):,} done…"
    for number, (file, said) in enumerate(zip(files, steps.texts(map(ask, files)), strict=False)):
        support = check_answer(index.within([file]), query, excerpts[number], said, encoders)
        is_silent = not said or support.is_declined
        cell = _NOT_STATED if is_silent else said.rstrip(".")
        source = next(iter(support.sources), None)
        rows.append(
            _Row(plan.names[file.document_id], cell, source, is_silent or support.is_supported)
        )
        answer.stage = f"Asking each file: {len(rows):,} of {len(files):,} done…"
    _write(steps, question, join, rows)


def _write(steps: Steps, question: str, join: str, rows: list[_Row]) -> None:
    text = f"{_headline(join, rows)}\n\n{table_head(['File', question])}"
    sources, citations = list[Passage](), []
    for row in rows:
        text += "\n" + table_row(
            [row.name, row.cell + ("" if row.is_supported else " (unconfirmed)")]
        )
        if row.source and row.cell != _NOT_STATED:
            citations.append((len(text) - len(" |"), len(sources)))
            sources.append(row.source)
    is_supported = bool(sources) and all(row.is_supported for row in rows)
    assert steps.plan.evidence
    evidence = replace(
        steps.plan.evidence,
        sources=tuple(sources),
        citations=tuple(citations),
        is_supported=is_supported,
    )
    steps.answer.write(text, evidence)


def _headline(join: str, rows: list[_Row]) -> str:
    files = counted(len(rows), "file")
    if join in ("yes", "no"):
        names = [row.name for row in rows if re.match(rf"{join}\b", row.cell, re.IGNORECASE)]
        listed = f": {', '.join(map(literal, names))}" if names else ""
        return f"**{len(names):,} of {files}**{listed}."
    stated = [row for row in rows if row.cell != _NOT_STATED]
    dates = [(value, row) for row in stated if (value := _date_in(row.cell)) is not None]
    amounts = [
        (max(it.value for it in found), row) for row in stated if (found := numbers_in(row.cell))
    ]
    is_dated = 2 * len(dates) > len(stated)
    values = dates if is_dated else amounts
    if join == "list" or not values or (is_dated and join in ("sum", "mean")):
        return f"Stated in {len(stated):,} of {files}."
    basis = f"of the {len(values):,} of {files} that give a value"
    if join in ("sum", "mean"):
        total = sum(value for value, _ in values) / (len(values) if join == "mean" else 1)
        return f"**{format_number(total)}** is the {join} {basis}."
    best = (max if join == "highest" else min)(value for value, _ in values)
    winners = [row for value, row in values if value == best]
    word = {"highest": "latest", "lowest": "earliest"}[join] if is_dated else join
    best_names = ", ".join(literal(row.name) for row in winners)
    return f"**{best_names}**: {literal(winners[0].cell)}, the {word} {basis}."


def _date_in(cell: str) -> float | None:
    try:
        found = _DATE.search(cell)
        return (
            parser.parse(found[0], default=parser.parse("2000-01-01")).toordinal()
            if found
            else None
        )
    except (ValueError, OverflowError):
        return None
