"""Decides what a question is answered from, and builds its prompt. Nothing here runs the chat model."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chatcore.errors import RequestError
from chatcore.llm.encoders import Encoders, Vectors
from chatcore.llm.prompter import Prompter
from chatcore.qa.corpus import Context, Corpus
from chatcore.qa.evidence import Evidence
from chatcore.qa.excerpts import choose_excerpts, opening_excerpts, quote
from chatcore.qa.judge import WHOLE_KINDS, Kind, judge
from chatcore.qa.prompts import (
    DocumentPrefix,
    Exchange,
    Prompt,
    PromptOptions,
    build_prompt,
    with_excerpts,
)
from chatcore.qa.tables.calculation import Calculation
from chatcore.qa.tables.choosing import plan_calculation
from chatcore.qa.whole import parts_of, pieces_of
from chatcore.qa.yes_or_no import settle
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query, make_query
from chatcore.retrieval.scope import Scope, find_scope

_TURNS_BETWEEN_SECTIONS = 2
# An answer from excerpts recalls only this much of the last turn, since each token adds to the wait.
_RECALLED_CHARACTERS = 200
_MAX_FOLLOW_UPS = 4
_THEM = re.compile(r"\b(?:them|these|those|both|others?)\b", re.IGNORECASE)


class PastTurn(NamedTuple):
    question: str
    answer: str  # Any thinking is left out.
    tokens: tuple[int, ...] = ()
    evidence: Evidence = Evidence("whole")


@dataclass(frozen=True)
class Plan:
    question: str
    options: PromptOptions
    prompt: Prompt | None = None  # Work on several parts or files builds its prompts later.
    evidence: Evidence | None = None  # It is None in a chat with no document.
    query: Query | None = None  # Without one, the answer is not checked.
    to_prefill: Context = ()  # This context is not cached yet, so the caller starts prefilling it.
    kind: Kind = "question"
    scope: Scope = field(default_factory=Scope)
    names: Mapping[str, str] = field(default_factory=dict)  # These are the documents', by id.
    calculation: Calculation | None = None  # It is tried first, and the prompt only if it fails.
    opening: str = ""  # The answer begins with these words, and the model goes on from them.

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
    encoders: Encoders | None = None,
    names: Mapping[str, str] = {},
) -> Plan:
    """Plan the answer without starting it. Raises TooLongError if the prompt cannot fit.

    Where its context is not prefilled yet, the question is answered from excerpts alone. `names`
    are what the user calls the documents, where that differs from what is stored.
    """
    if corpus is None:
        turns = [Exchange(turn.question, turn.answer, turn.tokens) for turn in history]
        return Plan(question, options, build_prompt(prompter, None, question, turns, 0, options))
    names = {key: names.get(key, each.name) for key, each in corpus.documents.items()}
    planner = _Planner(history, corpus, prompter, is_prefilled, encoders)
    return planner.plan(Plan(question, options, names=names))


class _Planner(NamedTuple):
    history: Sequence[PastTurn]
    corpus: Corpus
    prompter: Prompter
    is_prefilled: Callable[[DocumentPrefix], bool]
    encoders: Encoders | None

    def plan(self, plan: Plan) -> Plan:
        corpus, last = self.corpus, self.history[-1] if self.history else None
        scope = find_scope(plan.question, corpus.documents, plan.names)
        subject = _subject_of(self.history)
        earlier = find_scope(subject, corpus.documents, plan.names) if subject else Scope()
        query = make_query(scope.rest, earlier.rest, last.answer if last else "")
        vectors = (
            self.encoders.embed(dict.fromkeys([scope.rest, query.text])) if self.encoders else None
        )
        own, vector = (None, None) if vectors is None else (vectors[0], vectors[-1])
        kind, computes, is_for_each = judge(scope.rest, corpus.stands_for_files, self.encoders, own)
        # In "Translate: see page 3" the page belongs to the text, and is not named by the request.
        request, *held = re.split("[:\n]", plan.question.strip().rstrip(": "), maxsplit=1)
        is_named = not scope.rest.lstrip().startswith(request)
        if kind == "rework" and (is_named or not (last or held)):
            kind = "transform"
        is_about_several = is_for_each or _THEM.search(plan.question)
        if query.leans_back and not scope.spans and not is_about_several:
            scope = scope._replace(spans=earlier.spans)
        plan = replace(plan, kind=kind, scope=scope)
        if kind in WHOLE_KINDS:
            if scope.missing:
                raise RequestError(f"“{scope.missing}” is not found in the documents.")
            return self._over_all(plan, is_for_each)
        if kind in ("courtesy", "rework"):
            return self._in_words(plan, ())
        plan = replace(plan, query=query)
        last_mode = last.evidence.mode if last and query.leans_back else None
        ids = list(dict.fromkeys(span.document_id for span in scope.spans) or corpus.documents)
        if len(ids) > 1 and (is_for_each or (last_mode == "each" and query.terms)):
            self._require_short(plan)
            files = scope.spans or [Passage(key, 0, len(corpus.index.texts[key])) for key in ids]
            return replace(plan, evidence=Evidence("each", tuple(files)))
        return self._question(plan, query, vector, computes or last_mode == "computed")

    def _question(self, plan: Plan, query: Query, vector: Vectors | None, computes: bool) -> Plan:
        corpus, prompter = self.corpus, self.prompter
        index = corpus.index.within(plan.scope.spans)
        excerpts = tuple(choose_excerpts(prompter, corpus, index, query, self.encoders, vector))
        plan = self._in_words(plan, excerpts)
        if plan.scope.missing:
            return plan
        if calculation := plan_calculation(corpus, index, query, excerpts, computes):
            return replace(plan, calculation=calculation)
        # Instructions may ask for another language or form, and a thought must come first.
        if self.encoders and plan.options == PromptOptions():
            return replace(plan, opening=settle(index, query, excerpts, self.encoders))
        return plan

    def _in_words(self, plan: Plan, excerpts: Context) -> Plan:
        """Plan one generation on the context that holds the best excerpt, or else the last turn's."""
        corpus, history, prompter = self.corpus, self.history, self.prompter
        question, options, last = plan.question, plan.options, history[-1] if history else None
        last_context = _context_of_turn(corpus, last) if last else ()
        context = corpus.context_of(excerpts[0]) if excerpts else last_context
        context = context or next(iter(corpus.contexts))
        prefix = corpus.prefix(context)
        if not self.is_prefilled(prefix):
            recalled = [Exchange(*last[:2])] if last and plan.kind == "rework" else []
            if plan.query:
                excerpts = excerpts or tuple(opening_excerpts(prompter, corpus, plan.scope.spans))
                recalled = [_shortened(last)] if last and plan.query.follows_up else []
            asked = with_excerpts(question, quote(corpus, excerpts))
            prompt = build_prompt(prompter, None, asked, recalled, 0, options)
            evidence = Evidence("excerpts", (), excerpts)
            return replace(plan, prompt=prompt, evidence=evidence, to_prefill=context)
        return self._on_context(plan, context, excerpts)

    def _on_context(self, plan: Plan, context: Context, excerpts: Context) -> Plan:
        corpus, history = self.corpus, self.history
        is_whole = [context] == list(corpus.contexts)
        changes_section = (
            not is_whole and history and _context_of_turn(corpus, history[-1]) != context
        )
        num_dropped = max(0, len(history) - _TURNS_BETWEEN_SECTIONS) if changes_section else 0
        asked = with_excerpts(plan.question, quote(corpus, excerpts))
        turns = [_as_it_was_sent(corpus, context, turn, plan.kind) for turn in history]
        prompt = build_prompt(
            self.prompter, corpus.prefix(context), asked, turns, num_dropped, plan.options
        )
        evidence = Evidence("whole" if is_whole else "section", context, excerpts)
        return replace(plan, prompt=prompt, evidence=evidence)

    def _over_all(self, plan: Plan, is_for_each: bool) -> Plan:
        parts = parts_of(self.corpus, plan.scope.spans)
        if is_for_each := is_for_each and len(self.corpus.documents) > 1:
            parts = [(span,) for part in parts for span in part]
        if plan.kind == "transform":
            parts = pieces_of(self.prompter, self.corpus, parts)
        elif plan.kind == "summary" and not is_for_each:  # Nothing else makes claims to check.
            plan = replace(plan, query=make_query(""))
        if len(parts) == 1 and plan.kind != "transform":
            if parts[0] in self.corpus.contexts:
                return self._on_context(plan, parts[0], ())
            # The turns so far were about more than this part, and stay in the chat as they are.
            return self._replace(history=())._on_context(plan, parts[0], ())
        self._require_short(plan)
        return replace(
            plan, evidence=Evidence("summary" if plan.query else "parts", sections=tuple(parts))
        )

    def _require_short(self, plan: Plan) -> None:
        """Refuse a request that is too long now, before minutes are spent on the parts."""
        request = build_prompt(self.prompter, None, plan.question, [], 0, plan.options)
        self.prompter.limits.require_room(len(request.tokens), self.prompter.section_sizes.section)


def _subject_of(history: Sequence[PastTurn]) -> str:
    """Join the last question that stands by itself and the follow-ups since."""
    asked: list[str] = []
    for turn in history[: -_MAX_FOLLOW_UPS - 1 : -1]:
        asked.insert(0, turn.question)
        if not make_query(turn.question, "earlier").leans_back:
            break
    return " ".join(asked)


def _context_of_turn(corpus: Corpus, turn: PastTurn) -> Context:
    """Find what an earlier turn was about. It is empty if that has left the chat."""
    if turn.evidence.given in corpus.contexts:
        return turn.evidence.given
    spans = (*turn.evidence.excerpts, *turn.evidence.given)
    kept = [each for each in spans if each.document_id in corpus.documents]
    return corpus.context_of(kept[0]) if kept else ()


def _shortened(turn: PastTurn) -> Exchange:
    return Exchange(turn.question[:_RECALLED_CHARACTERS], turn.answer[:_RECALLED_CHARACTERS])


def _as_it_was_sent(corpus: Corpus, context: Context, turn: PastTurn, kind: Kind) -> Exchange:
    """A turn on the same context keeps its excerpts, since its KV is cached with them."""
    if turn.evidence.mode in ("each", "computed") and kind != "rework":
        # A model that has seen our tables ends its own answers with invented ones.
        return Exchange(turn.question, turn.answer.partition("\n\n")[0])
    excerpts = turn.evidence.excerpts if turn.evidence.given == context else ()
    return Exchange(with_excerpts(turn.question, quote(corpus, excerpts)), turn.answer, turn.tokens)
