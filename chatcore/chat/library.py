"""The documents that one user may read: stored once, read once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chatcore.chat.asking import Question
from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.corpus import Context, Corpus, IndexedDocument
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.room import Room
from chatcore.chat.shelf import Opened
from chatcore.chat.tags import questions_tag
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

    def __init__(
        self, room: Room, owner_id: str = LOCAL_OWNER, names: Mapping[str, str] | None = None
    ) -> None:
        """Citations give the `names` of documents, by id, in place of those that are stored."""
        self._room = room
        self._owner_id = owner_id
        self._names = names or {}
        self._assistant = room.assistant.for_user(owner_id)
        self._rows = room.store.documents(owner_id)

    def add(self, document: Document) -> str:
        """Returns its id. Content that is stored already keeps its id and its name."""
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

    def index(self, document_id: str) -> IndexedDocument:
        self._require([document_id])
        return self._indexed(document_id)

    def corpus(self, document_ids: Sequence[str]) -> Corpus:
        return self._open(document_ids).corpus

    def read(self, document_ids: Sequence[str], only: Context | None = None) -> Reading:
        """Starts bringing them into the cache, or only this part of them."""
        reading = self._reading_of(self._open(document_ids))
        if only:
            reading.need(only)
        else:
            reading.start()
        return reading

    def read_instead(self, previous_ids: Sequence[str], document_ids: Sequence[str]) -> None:
        """Start reading a chat's new list of documents, and let go of the list that it replaces.

        The store attaches only what the user may read, so the ids are not checked again.
        """
        opened = self._open_unchecked(tuple(document_ids)) if document_ids else None
        previous = self._room.corpora.peek(tuple(previous_ids))
        if previous and previous is not opened:
            superseded = previous.readings.get(self._owner_id)
            if opened:
                opened.corpus.take_prefixes_from(previous.corpus)
            if superseded and opened:
                self._reading_of(opened).take_over_from(superseded)
            elif superseded:
                superseded.cancel()
            # A single document is likely to be opened again, and others may be reading the list.
            if len(previous_ids) > 1 and previous.readings.keys() <= {self._owner_id}:
                self._room.corpora.drop(tuple(previous_ids).__eq__)
        if opened:
            self._reading_of(opened).start()

    def reading(self, document_ids: Sequence[str]) -> Reading | None:
        """If this user has begun one since the start."""
        opened = self._room.corpora.peek(tuple(document_ids))
        return opened.readings.get(self._owner_id) if opened else None

    def ask(
        self,
        document_ids: Sequence[str],
        text: str,
        options: AnswerOptions,
        job_id: str | None = None,
    ) -> Reply:
        """The question stands alone, in no chat, and waits until what it needs has been read."""
        question = Question(self._assistant, self.corpus(document_ids), well_formed(text))
        return question.start(options, questions_tag(self._owner_id, job_id, document_ids))

    def cite(self, passages: Sequence[Passage]) -> list[Citation]:
        """Without those whose document may no longer be read."""
        readable = self.describe([passage.document_id for passage in passages])
        citations = []
        for passage in passages:
            document_id, start, end = passage
            if document_id in readable:
                document = self._document(document_id)
                place, page = describe(document, start, end), place_at(document, start).page
                name, text = self._names.get(document_id, document.name), document.text[start:end]
                citations.append(Citation(passage, name, place, page, text))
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
        self._rows.share(document_id, is_shared)
        self._room.forget_withdrawn("The document is shared no longer.")

    def delete(self, document_id: str) -> None:
        """Its chats keep their messages, but all their KV was computed from it, and goes too."""
        self._rows.delete(document_id)
        self._room.forget_deleted("The document was deleted.")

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
        return self._open_unchecked(tuple(self._require(document_ids)))

    def _open_unchecked(self, ids: tuple[str, ...]) -> Opened:
        def index() -> Opened:
            return Opened(Corpus(self._assistant, {each: self._indexed(each) for each in ids}))

        return self._room.corpora.get(ids, index)

    def _indexed(self, document_id: str) -> IndexedDocument:
        if not (indexed := self._room.indexed.get(document_id)):
            indexed = IndexedDocument(self._assistant, document_id, self._document(document_id))
            self._room.indexed[document_id] = indexed
        return indexed

    def _reading_of(self, opened: Opened) -> Reading:
        return opened.readings.setdefault(self._owner_id, Reading(self._assistant, opened.corpus))
