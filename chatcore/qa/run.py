"""Carries out a plan."""

from __future__ import annotations

from functools import partial

from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Corpus
from chatcore.qa.plan import Plan
from chatcore.qa.summary import Summary
from chatcore.qa.support import check_answer


def start_answer(
    llm: LLM, plan: Plan, corpus: Corpus | None, options: GenerationOptions, tag: str
) -> Answer:
    """Return at once. `tag` names the KV that the answer leaves in the cache."""
    check = None
    if corpus and plan.query and plan.evidence and plan.query.kind != "courtesy":
        check = partial(check_answer, corpus.index, plan.query, list(plan.evidence.excerpts))
    answer = Answer(plan.evidence, check)
    if plan.prompt:
        answer.begin(llm.generate(list(plan.prompt.tokens), options, plan.prompt.spans, tag))
    elif corpus:
        Summary(llm, corpus, answer, options, tag).start(plan)
    return answer
