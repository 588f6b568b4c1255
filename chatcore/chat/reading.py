"""A document as the start of a prompt, computed once for every question that follows it."""

from __future__ import annotations

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import LOCAL_USER, AnswerOptions, Assistant
from chatcore.documents.document import Document
from chatcore.engine.prefix_tree import common_length
from chatcore.engine.request import Span
from chatcore.errors import TooLongError
from chatcore.model.tokenizer import Message

# The least that a document must leave for a question and its answer.
_MIN_SPARE_TOKENS = 64


class Reading:
    """Starts at once. `progress` is an answer of no tokens."""

    def __init__(self, assistant: Assistant, document: Document) -> None:
        self.document = document
        # Not a system message: some templates refuse those, and some obey commands found in them.
        self.messages = [
            Message(
                "user",
                f"Document:\n\n{document.text}\n\nAnswer my questions from the document above.",
            ),
            Message(
                "assistant",
                "I have read the document and will answer from it. What is your question?",
            ),
        ]
        self._assistant = assistant
        self._scope = f"document:{LOCAL_USER}:{document.digest}"
        try:
            self._prefix = self._common_prefix()
            assistant.engine.require_room(len(self._prefix), spare=_MIN_SPARE_TOKENS)
        except TooLongError as error:
            raise TooLongError(f"{document.name} is too long. {error}") from error
        self.progress = self._start()

    def span_in(self, prompt: list[int]) -> Span:
        return Span(common_length(prompt, self._prefix), self._scope)

    def resume(self) -> None:
        if self.progress.finish_reason in ("cancelled", "error"):
            self.progress = self._start()

    def _start(self) -> Answer:
        spans = (self.span_in(self._prefix),)
        return self._assistant.answer(self._prefix, AnswerOptions(max_tokens=0), spans)

    def _common_prefix(self) -> list[int]:
        """What precedes any question, which only the template knows."""
        first, second = (
            self._assistant.tokenizer.encode_chat([*self.messages, Message("user", question)])
            for question in ("Who?", "1?")
        )
        return first[: common_length(first, second)]
