"""Carries out a plan."""

from __future__ import annotations

import logging
import threading
from dataclasses import replace

from chatcore.engine.protocol import Finished
from chatcore.errors import ChatcoreError, EngineError, RequestError
from chatcore.llm.generation import EndedError
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.qa.across import answer_across
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Corpus
from chatcore.qa.parts import answer_in_parts
from chatcore.qa.plan import Plan
from chatcore.qa.steps import Steps
from chatcore.qa.summary import summarise
from chatcore.qa.support import Support, check_answer

_log = logging.getLogger(__name__)


def start_answer(
    llm: LLM, plan: Plan, corpus: Corpus | None, options: GenerationOptions, tag: str
) -> Answer:
    """Return at once. `tag` names the KV that the answer leaves in the cache."""
    answer = Answer(plan.evidence)
    if plan.prompt and not plan.calculation:
        opened = options if options.schema else replace(options, opening=plan.opening)
        answer.begin(llm.generate(list(plan.prompt.tokens), opened, plan.prompt.spans, tag))
    if corpus:
        steps = Steps(llm, corpus, plan, answer, options, tag)
        threading.Thread(target=_run, args=[steps], name="answer", daemon=True).start()
    return answer


def _run(steps: Steps) -> None:
    plan, answer = steps.plan, steps.answer
    assert plan.evidence
    failure = None
    try:
        if plan.calculation:
            _compute(steps)
        elif not plan.prompt:
            work = {"summary": summarise, "parts": answer_in_parts, "each": answer_across}
            work[plan.evidence.mode](steps)
        if answer.generation:
            answer.generation.wait()
            _check(steps)
    except EndedError as ended:
        failure = ended.finished
    except Exception as error:  # Whatever fails, the answer must end.
        if not isinstance(error, ChatcoreError):
            _log.exception("An answer failed")
        failure = Finished("error", str(error))
    if failure:
        answer.cancel()
    answer.finish(failure)


def _compute(steps: Steps) -> None:
    """Where nothing useful is chosen, the question is answered in words after all."""
    plan, calculation = steps.plan, steps.plan.calculation
    assert calculation and plan.prompt and plan.evidence
    steps.answer.stage = "Computing on the table…"
    try:
        choice = calculation.settled or steps.choose(
            calculation.prompt(steps.llm.prompter), calculation.schema
        )
    except RequestError:  # The choices do not fit the window or the grammar.
        choice = None
    steps.require_running()
    if not (computed := calculation.compute(choice) if choice else None):
        prompt = list(plan.prompt.tokens)
        return steps.answer.begin(
            steps.llm.generate(prompt, steps.options, plan.prompt.spans, steps.tag)
        )
    text, rows, is_supported = computed
    citations = tuple((len(text), number) for number in range(len(rows)))
    evidence = replace(
        plan.evidence, mode="computed", sources=rows, is_supported=is_supported, citations=citations
    )
    steps.answer.write(text, evidence)


def _check(steps: Steps) -> None:
    plan, answer = steps.plan, steps.answer
    if not (plan.query and answer.evidence and answer.text.strip()):
        return
    index, excerpts = steps.corpus.index.within(plan.scope.spans), list(answer.evidence.excerpts)
    try:
        try:
            support = check_answer(
                index,
                plan.query,
                excerpts,
                answer.text,
                steps.llm.encoders,
                lambda: answer.is_cancelled,
            )
        except EngineError:
            support = check_answer(index, plan.query, excerpts, answer.text, None)
    except Exception:  # The answer must still be saved and shown.
        _log.exception("An answer could not be checked")
        support = Support((), False)
    if plan.scope.missing:
        support = support._replace(is_supported=False, citations=())
    answer.write("", replace(answer.evidence, missing=plan.scope.missing, **support._asdict()))
