"""A request about all of a long document: notes on every section, then one answer from the notes."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Iterator

from chatcore.engine.protocol import Finished
from chatcore.errors import ChatcoreError
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.tokenizer import Message
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Context, Corpus
from chatcore.qa.plan import Plan

_NOTE_TOKENS = 120
_MAX_NOTES_AT_ONCE = 8
_NOTE_REQUEST = "Summarise the whole document above in two or three sentences."
_MERGE_REQUEST = "Summarise all of these notes in three sentences."


class _EndedError(Exception):
    def __init__(self, generation: Generation) -> None:
        self.finished = Finished(generation.finish_reason or "error", generation.error)


class Summary:
    def __init__(
        self, llm: LLM, corpus: Corpus, answer: Answer, options: GenerationOptions, tag: str
    ) -> None:
        self._llm = llm
        self._corpus = corpus
        self._answer = answer
        self._tag = tag
        section = llm.section_sizes.section
        note_tokens = min(_NOTE_TOKENS, section // 8)
        self._options = options
        self._note_options = GenerationOptions(note_tokens, is_background=options.is_background)
        # More than fit would only push each other, and other people's chats, out of the pool.
        self._batch = max(1, min(_MAX_NOTES_AT_ONCE, llm.engine.info.pool_tokens // (3 * section)))

    def start(self, plan: Plan) -> None:
        self._show_progress(0)
        threading.Thread(target=self._run, args=[plan], name="summary", daemon=True).start()

    def _run(self, plan: Plan) -> None:
        try:
            notes = []
            for note in self._in_order(map(self._note, self._corpus.contexts)):
                notes.append(note)
                self._answer.add_note(note)
                self._show_progress(len(notes))
            self._answer.stage = "Joining the sections' notes…"
            while len(groups := self._groups(notes)) > 1:
                merges = (self._ask(each, _MERGE_REQUEST, self._note_options) for each in groups)
                notes = list(self._in_order(merges))
            request = f"{plan.question}\n\n{plan.options.instructions}".strip()
            self._answer.begin(self._ask(notes, request, self._options, plan.options.thinks))
        except _EndedError as ended:
            self._answer.cancel()
            self._answer.fail(ended.finished)
        except Exception as error:  # Whatever fails, the answer must end.
            if not isinstance(error, ChatcoreError):
                logging.getLogger(__name__).exception("A summary failed")
            self._answer.cancel()
            self._answer.fail(Finished("error", str(error)))

    def _in_order(self, generations: Iterator[Generation]) -> Iterator[str]:
        """Yield their texts. A generation starts when it is drawn, so only a batch runs at once."""
        running: deque[Generation] = deque()
        for generation in generations:
            running.append(self._answer.prepare(generation))
            if len(running) == self._batch:
                yield _text_of(running.popleft())
        yield from map(_text_of, running)

    def _note(self, context: Context) -> Generation:
        prefix = self._corpus.prefix(context)
        prompt = self._llm.prompter.encode([*prefix.messages, Message("user", _NOTE_REQUEST)])
        return self._llm.generate(prompt, self._note_options, prefix.spans(prompt), self._tag)

    def _groups(self, notes: list[str]) -> list[list[str]]:
        """Each group fits a prompt, and holds at least two notes, so that merging comes to an end."""
        groups: list[list[str]] = [[]]
        room = limit = self._llm.section_sizes.section
        for note, count in zip(notes, self._llm.tokenizer.count(notes), strict=True):
            if count > room and len(groups[-1]) > 1:
                groups.append([])
                room = limit
            groups[-1].append(note)
            room -= count + 2
        return groups

    def _ask(
        self, notes: list[str], request: str, options: GenerationOptions, thinks: bool = False
    ) -> Generation:
        text = "\n\n".join(["Notes on each part of a document, in order:", *notes, request])
        prompt = self._llm.prompter.encode([Message("user", text)], thinks)
        return self._llm.generate(prompt, options, (), self._tag)

    def _show_progress(self, done: int) -> None:
        self._answer.stage = f"Summarising: {done} of {len(self._corpus.contexts)} sections done…"


def _text_of(generation: Generation) -> str:
    generation.wait()
    if generation.finish_reason not in ("stop", "length"):
        raise _EndedError(generation)
    text = generation.text.strip()
    return text if generation.finish_reason == "stop" else text[: text.rfind(". ") + 1] or text
