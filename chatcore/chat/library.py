"""The documents that one user may read: stored once, read once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from chatcore.chat.asking import Question
from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.corpus import Context, Corpus
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.room import Room
from chatcore.chat.shelf import Opened
from chatcore.chat.tags import chat_tag, document_tag, questions_tag
from chatcore.documents import limits
from chatcore.documents.document import Document, Picture, Place, render_page
from chatcore.documents.passages import Passage
from chatcore.documents.places import describe, place_at
from chatcore.errors import NotFoundError, TooLongError
from chatcore.store.documents import NO_SUCH_DOCUMENT, ListedDocument
from chatcore.store.tables import LOCAL_OWNER
from chatcore.text import well_formed


class Citation(NamedTuple):
    passage: Passage
    name: str
    place: str
    page: int  # In a PDF, or else 0
    text: str


class Library:
    """Each id is checked against the store before anything in memory is given out."""

    def __init__(self, room: Room, owner_id: str = LOCAL_OWNER) -> None:
        self._room = room
        self._owner_id = owner_id
        self._assistant = room.assistant.for_user(owner_id)
        self._rows = room.store.documents(owner_id)

    def add(self, document: Document) -> str:
        """Returns its id."""
        if len(document.text) > limits.MAX_TEXT_CHARACTERS:
            raise TooLongError(
                f"{document.name} has {len(document.text):,} characters, and the limit for "
                f"questions is {limits.MAX_TEXT_CHARACTERS:,}. Split it into several files."
            )
        with self._room.locks[self._owner_id]:
            size = len(document.data) + len(document.text.encode())
            self._room.require_storage(self._owner_id, size)
            row = self._rows.add(
                document.name,
                document.digest,
                document.data,
                document.text,
                document.warning,
                list(document.places),
            )
        if (known := self._room.documents.peek((row.id,))) and known.name != document.name:
            for shelf in (self._room.documents, self._room.corpora):
                shelf.drop(lambda ids: row.id in ids)
        return row.id

    def describe(self, document_ids: Sequence[str]) -> dict[str, ListedDocument]:
        """Without those that the user may not read."""
        return self._rows.describe(document_ids)

    def get(self, document_id: str) -> Document:
        self._require([document_id])
        return self._document(document_id)

    def file(self, document_id: str) -> tuple[str, bytes]:
        """Its name, and its content as it was given."""
        return self._require([document_id])[document_id].name, self._rows.read_file(document_id)

    def corpus(self, document_ids: Sequence[str]) -> Corpus:
        return self._open(document_ids).corpus

    def read(self, document_ids: Sequence[str], only: Context | None = None) -> Reading:
        """Starts bringing them into the cache, or only this part of them."""
        opened = self._open(document_ids)
        reading = opened.readings.setdefault(
            self._owner_id, Reading(self._assistant, opened.corpus)
        )
        if only:
            reading.need(only)
        else:
            reading.start()
        return reading

    def reading(self, document_ids: Sequence[str]) -> Reading | None:
        """If this user has begun one since the start."""
        opened = self._room.corpora.peek(tuple(document_ids))
        return opened.readings.get(self._owner_id) if opened else None

    def ask(self, document_ids: Sequence[str], text: str, options: AnswerOptions) -> Reply:
        """The question stands alone, in no chat, and waits until what it needs has been read."""
        question = Question(self._assistant, self.corpus(document_ids), well_formed(text))
        return question.start(options, questions_tag(document_ids))

    def cite(self, passages: Sequence[Passage]) -> list[Citation]:
        """Without those whose document may no longer be read."""
        readable = self.describe([passage.document_id for passage in passages])
        citations = []
        for passage in passages:
            document_id, start, end = passage
            if document_id in readable:
                document = self._document(document_id)
                place, page = describe(document, start, end), place_at(document, start).page
                text = document.text[start:end]
                citations.append(Citation(passage, document.name, place, page, text))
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
        return render_page(self._rows.read_file(passage.document_id), place.page, before, quote)

    def share(self, document_id: str, is_shared: bool) -> None:
        """Its KV stays as it is: sharing changes only who may name its scope."""
        if chat_ids := self._rows.share(document_id, is_shared):
            self._room.forget_deleted("The document is shared no longer.", *map(chat_tag, chat_ids))

    def delete(self, document_id: str) -> None:
        """Its chats keep their messages, but all their KV was computed from it, and goes too."""
        tags = [document_tag(document_id), *map(chat_tag, self._rows.delete(document_id))]
        self._room.forget_deleted("The document was deleted.", *tags)

    def _require(self, document_ids: Sequence[str]) -> dict[str, ListedDocument]:
        readable = self.describe(document_ids)
        if readable.keys() != set(document_ids):
            raise NotFoundError(NO_SUCH_DOCUMENT)
        return readable

    def _document(self, document_id: str) -> Document:
        def load() -> Document:
            row = self._rows.get(document_id)
            places = tuple(Place(*place) for place in row.places or ())
            return Document(row.name, row.text, warning=row.warning, places=places)

        return self._room.documents.get((document_id,), load)

    def _open(self, document_ids: Sequence[str]) -> Opened:
        ids = tuple(self._require(document_ids))

        def index() -> Opened:
            return Opened(Corpus(self._assistant, {each: self._document(each) for each in ids}))

        return self._room.corpora.get(ids, index)
