"""A quiz or a translation of a long document: each part is asked in turn, and the answers follow on."""

from __future__ import annotations

from dataclasses import replace

from chatcore.documents.places import describe
from chatcore.llm.generation import Generation
from chatcore.llm.template import Message
from chatcore.qa.corpus import Context
from chatcore.qa.markup import literal
from chatcore.qa.steps import Steps, ended

_MAX_RESULT_TOKENS = (
    1200  # A translation into another script can take four times its piece's tokens.
)


def answer_in_parts(steps: Steps) -> None:
    """The limit on an answer's length holds for each part."""
    plan, answer, prompter = steps.plan, steps.answer, steps.llm.prompter
    assert plan.evidence
    parts, request = (
        plan.evidence.sections,
        f"{plan.question}\n\n{plan.options.instructions}".strip(),
    )

    def ask(part: Context) -> Generation:
        if plan.kind == "transform":
            text = f"Text:\n\n{steps.corpus.index.text(*part).strip()}\n\n{request}"
            asked = f"{text}\n\nReply only with the result, for all of the text above."
            limit = min(_MAX_RESULT_TOKENS, steps.options.max_tokens or _MAX_RESULT_TOKENS)
            prompt = prompter.encode([Message("user", asked)])
            return steps.start(prompt, replace(steps.options, max_tokens=limit))
        return steps.start_on(part, request, steps.options)

    answer.stage = f"Working on part 1 of {len(parts):,}…"
    covered: Context = ()
    for number, generation in enumerate(steps.in_order(map(ask, parts))):
        answer.stage = f"Working on part {number + 1:,} of {len(parts):,}…"
        heading = "" if plan.kind == "transform" else f"**{_name(steps, parts[number])}**\n\n"
        answer.go_on(("\n\n" if number else "") + heading, generation)
        covered += parts[number] if ended(generation).finish_reason == "stop" else ()
        answer.write("", replace(plan.evidence, given=covered))


def _name(steps: Steps, part: Context) -> str:
    names, documents = steps.plan.names, steps.corpus.documents
    places = (f"{names[key]}, {describe(documents[key], start, end)}" for key, start, end in part)
    return literal("; ".join(places))
