"""A user's documents: stored once, read once."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.prompts import DocumentPrefix, build_prompt
from chatcore.chat.tags import chat_tag, document_tag
from chatcore.documents.document import Document
from chatcore.errors import TooLongError
from chatcore.store.store import Store


class DocumentView(NamedTuple):
    name: str
    warning: str
    reading: Answer | None  # An answer of no tokens, if this process has begun to read it


class Library:
    def __init__(self, assistant: Assistant, store: Store) -> None:
        self._assistant = assistant
        self._store = store
        self._readings: dict[str, Answer] = {}
        self._prefixes = lru_cache(maxsize=16)(partial(DocumentPrefix, assistant))

    def add(self, document: Document) -> str:
        """Returns its id. One that is too long is refused before it is stored."""
        self._prefixes(document.name, document.text)
        return self._store.documents.add(
            document.name, document.data, document.text, document.warning
        ).id

    def prefix(self, document_id: str) -> DocumentPrefix:
        row = self._store.documents.get(document_id)
        return self._prefixes(row.name, row.text)

    def read(self, document_id: str) -> Answer:
        """Starts bringing it into the pool, from whichever tier has it or from its text."""
        reading = self._readings.get(document_id)
        if reading is None or reading.finish_reason:
            prefix = self.prefix(document_id)
            spans = prefix.spans(prefix.tokens, document_tag(document_id))
            reading = self._assistant.answer(prefix.tokens, AnswerOptions(max_tokens=0), spans)
            self._readings[document_id] = reading
        return reading

    def reading(self, document_id: str | None) -> Answer | None:
        return self._readings.get(document_id or "")

    def ask(self, document_id: str, questions: list[str], options: AnswerOptions) -> list[Answer]:
        """Each question stands alone, in no chat."""
        prefix, scope = self.prefix(document_id), document_tag(document_id)
        prompts = []
        for number, question in enumerate(questions, 1):
            try:
                prompts.append(build_prompt(self._assistant, prefix, question, [], 0).tokens)
            except TooLongError as error:
                raise TooLongError(f"Question {number} is too long. {error}") from error
        return [self._assistant.answer(p, options, prefix.spans(p, scope)) for p in prompts]

    def view(self, document_id: str) -> DocumentView:
        row = self._store.documents.get(document_id)
        return DocumentView(row.name, row.warning, self.reading(document_id))

    def delete(self, document_id: str) -> None:
        """Its chats keep their messages, but all their KV was computed from it, and goes too."""
        chat_ids = self._store.documents.delete(document_id)
        self._readings.pop(document_id, None)
        self._prefixes.cache_clear()
        self._assistant.tokenizer.forget()
        tags = [document_tag(document_id), *map(chat_tag, chat_ids)]
        self._assistant.engine.forget(tags, "The document was deleted.")
