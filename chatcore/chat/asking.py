"""Decides what a question is answered from, and builds its prompt."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.corpus import Context, Corpus
from chatcore.chat.grounding import Grounding
from chatcore.chat.prompts import Exchange, Prompt, build_prompt, with_excerpts
from chatcore.chat.reply import Reply
from chatcore.chat.summary import Summary
from chatcore.documents.passages import Passage
from chatcore.documents.questions import Query, asks_for_summary, make_query
from chatcore.documents.sources import check_answer
from chatcore.store.chats import Turn
from chatcore_kernels.batch import BLOCK_TOKENS

_NUM_EXCERPTS = 3
_MAX_EXCERPT_TOKENS = 300
_TURNS_BETWEEN_SECTIONS = 2
# Of the turn before, where every token adds to the wait
_RECALLED_CHARACTERS = 200


class Question:
    """Making one can refuse it, and starts nothing."""

    def __init__(
        self,
        assistant: Assistant,
        corpus: Corpus | None,
        text: str,
        turns: Sequence[Turn] = (),
        num_dropped: int = 0,
        can_wait: bool = True,
    ) -> None:
        """Unless it can wait, it is answered from excerpts while its context is still unread."""
        self.unread: Context | None = None
        self.num_dropped_turns = num_dropped
        self._assistant = assistant
        self._corpus = corpus
        self._text = text
        self._turns = turns
        self._prompt: Prompt | None = None  # A summary has many.
        self._reply = self._about(corpus, can_wait) if corpus else self._alone()

    def start(self, options: AnswerOptions, tag: str) -> Reply:
        if self._prompt:
            self._reply.begin(
                self._assistant.answer(self._prompt.tokens, options, self._prompt.spans, tag)
            )
        elif self._corpus:
            Summary(self._assistant, self._corpus, self._reply, tag).start(self._text, options)
        return self._reply

    def _alone(self) -> Reply:
        self._prompt = build_prompt(
            self._assistant, None, self._text, self._history(()), self.num_dropped_turns
        )
        self.num_dropped_turns = self._prompt.num_dropped_turns
        return Reply()

    def _about(self, corpus: Corpus, can_wait: bool) -> Reply:
        is_summary, is_whole = asks_for_summary(self._text), len(corpus.contexts) == 1
        query = Query([], {}, False) if is_summary else make_query(self._text, self._last_turn())
        excerpts = choose_excerpts(self._assistant, corpus, query)
        if is_summary and not is_whole:
            # Now, so that it is refused before it is stored and the sections are read
            request = build_prompt(self._assistant, None, self._text, [], 0).tokens
            self._assistant.engine.require_room(len(request), self._assistant.section_sizes.section)
            grounding = Grounding("summary", sections=tuple(corpus.contexts))
            return Reply(grounding, partial(check_answer, corpus.index, query, []))

        context = corpus.context_of(excerpts[0]) if excerpts else self._last_context(corpus)
        if can_wait or is_summary or self._is_cached(corpus, context):
            grounding = Grounding("whole" if is_whole else "section", context, tuple(excerpts))
            if not is_whole and self._turns and _given(self._turns[-1]) != context:
                self.num_dropped_turns = max(
                    self.num_dropped_turns, len(self._turns) - _TURNS_BETWEEN_SECTIONS
                )
            self._prompt = build_prompt(
                self._assistant,
                corpus.prefix(context),
                self._sent(self._text, excerpts),
                self._history(context),
                self.num_dropped_turns,
            )
            self.num_dropped_turns = self._prompt.num_dropped_turns
        else:
            self.unread = context
            opening = excerpts or _within_limit(
                self._assistant, corpus, corpus.index.passages[:_NUM_EXCERPTS]
            )
            grounding = Grounding("excerpts", excerpts=tuple(opening))
            recalled = [
                Exchange(
                    turn.question[:_RECALLED_CHARACTERS], turn.answer.text[:_RECALLED_CHARACTERS]
                )
                for turn in (self._turns[-1:] if query.follows_up else ())
            ]
            self._prompt = build_prompt(
                self._assistant, None, self._sent(self._text, opening), recalled, 0
            )
        return Reply(grounding, partial(check_answer, corpus.index, query, excerpts))

    def _is_cached(self, corpus: Corpus, context: Context) -> bool:
        prefix = corpus.prefix(context)
        cached = self._assistant.count_cached(prefix.tokens, prefix.spans(prefix.tokens))
        return len(prefix.tokens) - cached <= 4 * BLOCK_TOKENS

    def _history(self, context: Context) -> list[Exchange]:
        """Turns on the same context are repeated as they were sent, since their KV is cached."""
        history = []
        for turn in self._turns:
            is_same = context and turn.answer.grounding and _given(turn) == context
            stored = turn.answer.grounding["excerpts"] if is_same and turn.answer.grounding else []
            sent = self._sent(turn.question, [Passage(*span) for span in stored])
            history.append(Exchange(sent, turn.answer.text, turn.answer.tokens))
        return history

    def _sent(self, question: str, excerpts: list[Passage]) -> str:
        corpus = self._corpus
        return question if corpus is None else with_excerpts(question, quote(corpus, excerpts))

    def _last_turn(self) -> str:
        return f"{self._turns[-1].question} {self._turns[-1].answer.text}" if self._turns else ""

    def _last_context(self, corpus: Corpus) -> Context:
        given = _given(self._turns[-1]) if self._turns else ()
        return given if given in corpus.contexts else next(iter(corpus.contexts))


def choose_excerpts(assistant: Assistant, corpus: Corpus, query: Query) -> list[Passage]:
    """The best first."""
    hits = corpus.index.search(query.weights, _NUM_EXCERPTS)
    return _within_limit(assistant, corpus, [hit.passage for hit in hits])


def quote(corpus: Corpus, excerpts: Sequence[Passage]) -> list[str]:
    """With their documents' names where there are several."""
    documents = corpus.documents
    return [
        (f"({documents[each.document_id].name}) " if len(documents) > 1 else "")
        + " ".join(corpus.index.text(each).split())
        for each in excerpts
        if each.document_id in documents
    ]


def _within_limit(assistant: Assistant, corpus: Corpus, passages: list[Passage]) -> list[Passage]:
    room = min(_MAX_EXCERPT_TOKENS, assistant.engine.max_tokens // 8)
    kept: list[Passage] = []
    for passage, count in zip(
        passages, assistant.tokenizer.count(quote(corpus, passages)), strict=True
    ):
        if count > room and not kept:  # The best is cut rather than left out.
            passage = passage._replace(
                end=passage.start + max(1, (passage.end - passage.start) * room // count)
            )
        if count <= room or not kept:
            kept.append(passage)
            room -= count
    return kept


def _given(turn: Turn) -> Context:
    return Grounding.from_json(turn.answer.grounding).given if turn.answer.grounding else ()
