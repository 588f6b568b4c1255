"""Decides what a question is answered from, and builds its prompt. Nothing here runs a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chatcore.llm.prompter import Prompter
from chatcore.qa.corpus import Context, Corpus
from chatcore.qa.evidence import Evidence
from chatcore.qa.excerpts import choose_excerpts, named_place, opening_excerpts, quote
from chatcore.qa.prompts import (
    DocumentPrefix,
    Exchange,
    Prompt,
    PromptOptions,
    build_prompt,
    with_excerpts,
)
from chatcore.retrieval.query import Query, make_query

_TURNS_BETWEEN_SECTIONS = 2
# An answer from excerpts recalls only this much of the last turn, since each token adds to the wait.
_RECALLED_CHARACTERS = 200


class PastTurn(NamedTuple):
    question: str
    answer: str  # Any thinking is left out.
    tokens: tuple[int, ...] = ()
    evidence: Evidence = Evidence("whole")


@dataclass(frozen=True)
class Plan:
    question: str
    options: PromptOptions
    prompt: Prompt | None  # A summary of several sections has one for each, and builds them later.
    evidence: Evidence | None = None  # It is None in a chat with no document.
    query: Query | None = None  # Its `kind` says what was asked for.
    to_prefill: Context = ()  # This context is not cached yet, so the caller starts prefilling it.

    @property
    def num_dropped_turns(self) -> int:
        return self.prompt.num_dropped_turns if self.prompt else 0


def plan_answer(
    question: str,
    history: Sequence[PastTurn],
    corpus: Corpus | None,
    prompter: Prompter,
    options: PromptOptions = PromptOptions(),  # noqa: B008 (it is immutable)
    is_prefilled: Callable[[DocumentPrefix], bool] = lambda _: True,
) -> Plan:
    """Plan the answer without starting it. Raises TooLongError if the prompt cannot fit.

    Where its context is not prefilled yet, the question is answered from excerpts alone.
    """
    if corpus is None:
        turns = [Exchange(turn.question, turn.answer, turn.tokens) for turn in history]
        return Plan(question, options, build_prompt(prompter, None, question, turns, 0, options))

    last = history[-1] if history else None
    query = make_query(question, f"{last.question} {last.answer}" if last else "")
    if not (place := named_place(corpus, query.place)):
        query = query._replace(place="")  # An answer about a missing page must not be supported.
    is_whole = len(corpus.contexts) == 1
    if query.kind == "summary" and not is_whole:
        # A request that is too long is refused now, before minutes are spent on the sections.
        request = build_prompt(prompter, None, question, [], 0, options)
        prompter.limits.require_room(len(request.tokens), prompter.section_sizes.section)
        evidence = Evidence("summary", sections=tuple(corpus.contexts))
        return Plan(question, options, None, evidence, query)

    excerpts = tuple(choose_excerpts(prompter, corpus, query, place))
    last_context = _context_of_turn(corpus, last) if last else ()
    context = corpus.context_of(excerpts[0]) if excerpts else last_context
    context = context or next(iter(corpus.contexts))
    prefix = corpus.prefix(context)
    if query.kind != "summary" and not is_prefilled(prefix):
        excerpts = excerpts or tuple(opening_excerpts(prompter, corpus))
        asked = with_excerpts(question, quote(corpus, excerpts))
        recalled = [_shortened(last)] if last and query.follows_up else []
        prompt = build_prompt(prompter, None, asked, recalled, 0, options)
        return Plan(question, options, prompt, Evidence("excerpts", (), excerpts), query, context)

    changes_section = not is_whole and last and last_context != context
    num_dropped = max(0, len(history) - _TURNS_BETWEEN_SECTIONS) if changes_section else 0
    asked = with_excerpts(question, quote(corpus, excerpts))
    turns = [_as_it_was_sent(corpus, context, turn) for turn in history]
    prompt = build_prompt(prompter, prefix, asked, turns, num_dropped, options)
    evidence = Evidence("whole" if is_whole else "section", context, excerpts)
    return Plan(question, options, prompt, evidence, query)


def _context_of_turn(corpus: Corpus, turn: PastTurn) -> Context:
    """Find what an earlier turn was about. It is empty if that has left the chat."""
    if turn.evidence.given in corpus.contexts:
        return turn.evidence.given
    kept = [each for each in turn.evidence.excerpts if each.document_id in corpus.documents]
    return corpus.context_of(kept[0]) if kept else ()


def _shortened(turn: PastTurn) -> Exchange:
    return Exchange(turn.question[:_RECALLED_CHARACTERS], turn.answer[:_RECALLED_CHARACTERS])


def _as_it_was_sent(corpus: Corpus, context: Context, turn: PastTurn) -> Exchange:
    """A turn on the same context keeps its excerpts, since its KV is cached with them."""
    excerpts = turn.evidence.excerpts if turn.evidence.given == context else ()
    return Exchange(with_excerpts(turn.question, quote(corpus, excerpts)), turn.answer, turn.tokens)
