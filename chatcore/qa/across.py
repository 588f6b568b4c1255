"""A question about several files: each is asked by itself, and our own code joins the answers."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from chatcore.llm.generation import Generation
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.claims import is_negative, is_polar
from chatcore.qa.excerpts import choose_excerpts, quote
from chatcore.qa.joining import JOINS, NOT_STATED, FileAnswer, headline
from chatcore.qa.markup import table_head, table_row
from chatcore.qa.prompts import closed_object, prompt_after_examples
from chatcore.qa.steps import Steps, whole_sentences
from chatcore.qa.support import check_answer
from chatcore.qa.yes_or_no import settle_for_file
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import make_query

_CELL_TOKENS = 40
_NUM_EXCERPTS = 3
_SPLIT_SCHEMA = closed_object(
    {"ask": {"type": "string", "maxLength": 200}, "join": {"enum": list(JOINS)}}
)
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
_CELL_REQUEST = f'Answer from each text in a few words, or with "{NOT_STATED}".\n\n'
_CELL_EXAMPLES = {
    "Question: What is the fee?\nText: Entry costs $4 a day. We open at nine.": "$4 a day",
    "Question: Who signed it?\nText: The hall is closed on Mondays.": NOT_STATED,
    "Question: Is smoking allowed?\nText: Bins go out on Monday. No cigarettes may be lit here.": "no",
    "Question: Is there a lift?\nText: The kitchen is new. Meals are served daily.": NOT_STATED,
}
_COMPARISON = re.compile(r"\b(?:(highest|largest|longest)|lowest|smallest|shortest)\b(.*)", re.I)


class _Row(NamedTuple):
    name: str
    cell: str
    source: Passage | None
    is_supported: bool


def answer_across(steps: Steps) -> None:
    assert steps.plan.evidence
    question, join = _split(steps)
    files, index, encoders = steps.plan.evidence.given, steps.corpus.index, steps.llm.encoders
    query, prompter, names = make_query(question), steps.llm.prompter, steps.plan.names
    vector = encoders.embed([question])[0] if encoders else None
    rows: dict[Passage, _Row] = {}
    asked: deque[tuple[Passage, list[Passage]]] = deque()

    def report() -> None:
        steps.require_running()
        steps.answer.stage = f"Asking each file: {len(rows):,} of {len(files):,} done…"

    def ask_unsettled() -> Iterator[Generation]:
        for file in files:
            report()
            within = index.within([file])
            found = choose_excerpts(prompter, steps.corpus, within, query, encoders, vector)
            excerpts = found or within.opening(_NUM_EXCERPTS)
            if encoders and (settled := settle_for_file(within, question, excerpts, encoders)):
                rows[file] = _Row(names[file.document_id], *settled, is_supported=True)
            else:
                asked.append((file, excerpts))
                yield _ask(steps, question, excerpts)

    for said in map(whole_sentences, steps.in_order(ask_unsettled())):
        report()
        file, excerpts = asked.popleft()
        if join in ("yes", "no") and said and not re.match(r"(?:yes|no|not stated)\b", said, re.I):
            said = f"{'no' if is_negative(said) else 'yes'}, {said}"
        support = check_answer(index.within([file]), query, excerpts, said, encoders)
        is_silent = not said or support.is_declined
        cell = NOT_STATED if is_silent else said.rstrip(".")
        source = next(iter(support.sources), None)
        rows[file] = _Row(names[file.document_id], cell, source, is_silent or support.is_supported)
    _write(steps, question, join, [rows[file] for file in files])


def _split(steps: Steps) -> tuple[str, str]:
    """Return the question for a single file, and how the answers are joined."""
    assert steps.plan.query
    steps.answer.stage, whole = "Working out what to ask each file…", steps.plan.query.text
    examples = {text: json.dumps({"ask": a, "join": b}) for text, (a, b) in _SPLITS.items()}
    prompt = prompt_after_examples(steps.llm.prompter, _SPLIT_REQUEST, examples, whole)
    split = steps.choose(prompt, _SPLIT_SCHEMA) or {"ask": whole, "join": "list"}
    # A small model passes a comparison on as it is, though no single file can answer it.
    if (compared := _COMPARISON.search(split["ask"])) and (subject := compared[2].strip(" ?.")):
        return f"What is the {subject}?", "highest" if compared[1] else "lowest"
    if split["join"] == "list" and is_polar(split["ask"]) and not is_negative(whole):
        return split["ask"], "yes"
    return split["ask"], split["join"]


def _ask(steps: Steps, question: str, excerpts: list[Passage]) -> Generation:
    text = "\n".join(quote(steps.corpus, sorted(excerpts), is_named=False))
    # The question stands before the text, so that all files share its KV.
    asked = f"Question: {question}\nText: {text}"
    prompt = prompt_after_examples(steps.llm.prompter, _CELL_REQUEST, _CELL_EXAMPLES, asked)
    return steps.start(prompt.tokens, GenerationOptions(_CELL_TOKENS, stop=("\n",)), prompt.spans)


def _write(steps: Steps, question: str, join: str, rows: list[_Row]) -> None:
    text = headline(join, [FileAnswer(row.name, row.cell, row.is_supported) for row in rows])
    text += f"\n\n{table_head(['File', question])}"
    sources, citations = list[Passage](), []
    for row in rows:
        text += "\n" + table_row(
            [row.name, row.cell + ("" if row.is_supported else " (unconfirmed)")]
        )
        if row.source and row.cell != NOT_STATED:
            citations.append((len(text) - len(" |"), len(sources)))
            sources.append(row.source)
    is_supported = bool(sources) and all(row.is_supported for row in rows)
    assert steps.plan.evidence
    evidence = replace(
        steps.plan.evidence,
        sources=tuple(sources),
        citations=tuple(citations),
        is_supported=is_supported,
        is_declined=all(row.cell == NOT_STATED for row in rows),
    )
    steps.answer.write(text, evidence)
