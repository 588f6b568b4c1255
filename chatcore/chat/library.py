"""A user's documents: stored once, read once."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from chatcore.chat.asking import Question
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.corpus import Corpus
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.tags import chat_tag, document_tag
from chatcore.documents import limits
from chatcore.documents.document import Document, Picture, Place, render_page
from chatcore.documents.passages import Passage
from chatcore.documents.places import describe, place_at
from chatcore.errors import RequestError, TooLongError
from chatcore.store.store import Store

_MAX_OPEN = 16


class Citation(NamedTuple):
    passage: Passage
    name: str
    place: str
    page: int  # In a PDF, or else 0
    text: str


class _Opened(NamedTuple):
    corpus: Corpus
    reading: Reading


class Library:
    def __init__(self, assistant: Assistant, store: Store) -> None:
        self._assistant = assistant
        self._store = store
        self._opened: OrderedDict[tuple[str, ...], _Opened] = OrderedDict()  # Least recent first
        self._lock = threading.Lock()
        self.get = lru_cache(maxsize=2 * _MAX_OPEN)(self._load)

    def add(self, document: Document) -> str:
        """Returns its id."""
        if len(document.text) > limits.MAX_TEXT_CHARACTERS:
            raise TooLongError(
                f"{document.name} has {len(document.text):,} characters, and the limit for "
                f"questions is {limits.MAX_TEXT_CHARACTERS:,}. Split it into several files."
            )
        row = self._store.documents.add(
            document.name,
            document.digest,
            document.data,
            document.text,
            document.warning,
            list(document.places),
        )
        self.get.cache_clear()  # Its name may be new.
        return row.id

    def corpus(self, document_ids: Sequence[str]) -> Corpus:
        return self._open(document_ids).corpus

    def read(self, document_ids: Sequence[str]) -> Reading:
        """Starts bringing them into the cache."""
        reading = self._open(document_ids).reading
        reading.start()
        return reading

    def reading(self, document_ids: Sequence[str]) -> Reading | None:
        opened = self._opened.get(tuple(document_ids))
        return opened.reading if opened else None

    def ask(
        self, document_ids: Sequence[str], texts: list[str], options: AnswerOptions
    ) -> list[Reply]:
        """Each question stands alone, in no chat, and waits until what it needs has been read."""
        corpus, questions = self.corpus(document_ids), []
        for number, text in enumerate(texts, 1):
            try:
                questions.append(Question(self._assistant, corpus, text))
            except TooLongError as error:
                raise TooLongError(f"Question {number} is too long. {error}") from error
        return [question.start(options, document_tag(document_ids[0])) for question in questions]

    def cite(self, passages: Sequence[Passage]) -> list[Citation]:
        """Without those whose document has been deleted."""
        citations = []
        for passage in passages:
            document_id, start, end = passage
            try:
                document = self.get(document_id)
            except RequestError:
                continue
            place, page = describe(document, start, end), place_at(document, start).page
            citations.append(
                Citation(passage, document.name, place, page, document.text[start:end])
            )
        return citations

    def picture(self, passage: Passage) -> Picture | None:
        """Of its page, if it is in a PDF."""
        document = self.get(passage.document_id)
        place = place_at(document, passage.start)
        if not place.page:
            return None
        end = min(
            [passage.end, *(each.start for each in document.places if each.page > place.page)]
        )
        before, quote = (
            document.text[place.start : passage.start],
            document.text[passage.start : end],
        )
        return render_page(
            self._store.documents.read_file(passage.document_id), place.page, before, quote
        )

    def delete(self, document_id: str) -> None:
        """Its chats keep their messages, but all their KV was computed from it, and goes too."""
        chat_ids = self._store.documents.delete(document_id)
        with self._lock:
            for key in [key for key in self._opened if document_id in key]:
                self._opened.pop(key).reading.cancel()
        self.get.cache_clear()
        self._assistant.tokenizer.forget()
        tags = [document_tag(document_id), *map(chat_tag, chat_ids)]
        self._assistant.engine.forget(tags, "The document was deleted.")

    def _load(self, document_id: str) -> Document:
        row = self._store.documents.get(document_id)
        places = tuple(Place(*place) for place in row.places or ())
        return Document(row.name, row.text, warning=row.warning, places=places)

    def _open(self, document_ids: Sequence[str]) -> _Opened:
        key = tuple(dict.fromkeys(document_ids))
        opened = self._opened.get(key)
        if opened is None:  # Outside the lock, since a long document takes seconds.
            corpus = Corpus(self._assistant, {each: self.get(each) for each in key})
            opened = _Opened(corpus, Reading(self._assistant, corpus))
        with self._lock:
            opened = self._opened.setdefault(key, opened)
            self._opened.move_to_end(key)
            if len(self._opened) > _MAX_OPEN:
                self._opened.popitem(last=False)[1].reading.cancel()
        return opened
