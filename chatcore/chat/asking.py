"""Decides what a question is answered from, and builds its prompt."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.corpus import Context, Corpus
from chatcore.chat.excerpts import choose_excerpts, named_place, opening_excerpts, quote
from chatcore.chat.grounding import Grounding
from chatcore.chat.options import ChatOptions
from chatcore.chat.prompts import DocumentPrefix, Exchange, Prompt, build_prompt, with_excerpts
from chatcore.chat.reply import Reply
from chatcore.chat.summary import Summary
from chatcore.documents.passages import Passage
from chatcore.documents.questions import make_query
from chatcore.documents.sources import check_answer
from chatcore.store.turns import Turn
from chatcore_kernels.batch import BLOCK_TOKENS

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
        options: ChatOptions | None = None,
        can_wait: bool = True,
    ) -> None:
        """Unless it can wait, it is answered from excerpts while its context is still unread."""
        self.unread: Context | None = None
        self.num_dropped_turns = 0  # Of those given
        self._assistant = assistant
        self._corpus = corpus
        self._text = text
        self._turns = turns
        self._options = options or ChatOptions()
        self._prompt: Prompt | None = None  # A summary has many.
        if corpus:
            self._reply = self._about(corpus, can_wait)
        else:
            self._continue_chat(None, (), [])
            self._reply = Reply()

    def start(self, options: AnswerOptions, tag: str) -> Reply:
        if self._prompt:
            self._reply.begin(
                self._assistant.answer(self._prompt.tokens, options, self._prompt.spans, tag)
            )
        elif self._corpus:
            request = f"{self._text}\n\n{self._options.instructions}".strip()
            Summary(self._assistant, self._corpus, self._reply, tag).start(request, options)
        return self._reply

    def _about(self, corpus: Corpus, can_wait: bool) -> Reply:
        query = make_query(self._text, self._last_turn())
        if not (place := named_place(corpus, query.place)):
            query = query._replace(place="")  # Or an answer about it would count as supported.
        excerpts = choose_excerpts(self._assistant, corpus, query, place)
        context = corpus.context_of(excerpts[0]) if excerpts else self._last_context(corpus)
        if query.kind == "summary" and len(corpus.contexts) > 1:
            grounding = self._from_notes(corpus)
        elif can_wait or query.kind == "summary" or self._is_cached(corpus.prefix(context)):
            grounding = self._from_context(corpus, context, excerpts)
        else:
            self.unread = context
            opening = excerpts or opening_excerpts(self._assistant, corpus)
            grounding = self._from_excerpts(opening, query.follows_up)
        if query.kind == "courtesy":
            return Reply(grounding)
        return Reply(grounding, partial(check_answer, corpus.index, query, excerpts))

    def _from_notes(self, corpus: Corpus) -> Grounding:
        # Now, so that it is refused before it is stored and the sections are read
        request = build_prompt(self._assistant, None, self._text, [], 0, self._options).tokens
        self._assistant.engine.require_room(len(request), self._assistant.section_sizes.section)
        return Grounding("summary", sections=tuple(corpus.contexts))

    def _from_context(self, corpus: Corpus, context: Context, excerpts: list[Passage]) -> Grounding:
        is_whole = len(corpus.contexts) == 1
        if not is_whole and self._turns and _grounding(self._turns[-1]).given != context:
            carried = len(self._turns) - _TURNS_BETWEEN_SECTIONS
            self.num_dropped_turns = max(self.num_dropped_turns, carried)
        self._continue_chat(corpus.prefix(context), context, excerpts)
        return Grounding("whole" if is_whole else "section", context, tuple(excerpts))

    def _from_excerpts(self, excerpts: list[Passage], follows_up: bool) -> Grounding:
        recalled = [
            Exchange(turn.question[:_RECALLED_CHARACTERS], turn.answer.text[:_RECALLED_CHARACTERS])
            for turn in (self._turns[-1:] if follows_up else ())
        ]
        sent = self._sent(self._text, excerpts)
        self._prompt = build_prompt(self._assistant, None, sent, recalled, 0, self._options)
        return Grounding("excerpts", excerpts=tuple(excerpts))

    def _continue_chat(
        self, prefix: DocumentPrefix | None, context: Context, excerpts: list[Passage]
    ) -> None:
        """Turns on the same context are repeated as they were sent, since their KV is cached."""
        history = []
        for turn in self._turns:
            earlier = _grounding(turn)
            quoted = earlier.excerpts if context and earlier.given == context else ()
            sent = self._sent(turn.question, quoted)
            history.append(Exchange(sent, turn.answer.text, turn.answer.tokens))
        sent = self._sent(self._text, excerpts)
        self._prompt = build_prompt(
            self._assistant, prefix, sent, history, self.num_dropped_turns, self._options
        )
        self.num_dropped_turns = self._prompt.num_dropped_turns

    def _is_cached(self, prefix: DocumentPrefix) -> bool:
        cached = self._assistant.count_cached(prefix.tokens, prefix.spans(prefix.tokens))
        return len(prefix.tokens) - cached <= 4 * BLOCK_TOKENS

    def _sent(self, question: str, excerpts: Sequence[Passage]) -> str:
        corpus = self._corpus
        return question if corpus is None else with_excerpts(question, quote(corpus, excerpts))

    def _last_turn(self) -> str:
        return f"{self._turns[-1].question} {self._turns[-1].answer.text}" if self._turns else ""

    def _last_context(self, corpus: Corpus) -> Context:
        given = _grounding(self._turns[-1]).given if self._turns else ()
        return given if given in corpus.contexts else next(iter(corpus.contexts))


def _grounding(turn: Turn) -> Grounding:
    stored = turn.answer.grounding
    return Grounding.from_json(stored) if stored else Grounding("whole")
