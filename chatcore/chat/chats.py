"""A user's chats. A chat owns no KV: the prefix tree finds again whatever its prompts repeat."""

from __future__ import annotations

import threading
import uuid
from typing import NamedTuple

from chatcore.chat.asking import Question
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.library import Library
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.saver import Saver, snapshot
from chatcore.chat.tags import chat_tag, forget_deleted, tags_of
from chatcore.documents.document import Document
from chatcore.engine.request import Tier
from chatcore.errors import RequestError
from chatcore.store.chats import StoredChat, Turn
from chatcore.store.documents import Listed
from chatcore.store.store import Store
from chatcore.text import well_formed

MAX_LISTED = 100


class ChatView(NamedTuple):
    """The last turn's answer is `live` until it has ended and is saved."""

    documents: dict[str, Document]
    reading: Reading | None  # If this process has begun it
    turns: list[Turn]
    num_dropped_turns: int
    live: Reply | None


class Listing(NamedTuple):
    chats: list[tuple[Listed, Tier | None]]  # With the slowest tier that holds each one's KV
    documents: list[Listed]


class Chats:
    def __init__(self, assistant: Assistant, store: Store) -> None:
        forget_deleted(assistant.engine, store)
        self.assistant = assistant
        self.library = Library(assistant, store)
        self.saver = Saver(store.chats, assistant.tokenizer.fingerprint)
        self._store = store
        self._asking = threading.Lock()

    def search(self, words: str) -> Listing:
        words = well_formed(words).strip()
        found = self._store.chats.search(words, MAX_LISTED)
        tiers = self.assistant.engine.locate(
            [tags_of(chat.id, chat.document_ids) for chat in found]
        )
        chats = [
            (Listed(chat.id, chat.title), tier) for chat, tier in zip(found, tiers, strict=True)
        ]
        return Listing(chats, self._store.documents.search(words, MAX_LISTED))

    def view(self, chat_id: str) -> ChatView:
        with self._asking:
            chat, live = self._load(chat_id)
        documents = {each: self.library.get(each) for each in chat.document_ids}
        return ChatView(
            documents,
            self.library.reading(chat.document_ids),
            chat.turns,
            chat.num_dropped_turns,
            live,
        )

    def version(self, chat_id: str) -> str:
        """Changes with each question, and with the chat's documents."""
        return self._store.chats.version(chat_id)

    def start_about(self, document_id: str) -> str:
        """Returns the id of a chat about it that has no question yet."""
        chat_id = self._store.chats.find_unused(document_id) or uuid.uuid4().hex
        self.attach(chat_id, document_id)
        return chat_id

    def bring_back(self, chat_id: str) -> None:
        """For when a chat is opened or typed in, so that its KV is back before it is needed."""
        self.assistant.engine.bring_back(tags_of(chat_id, self._store.chats.document_ids(chat_id)))

    def attach(self, chat_id: str, document_id: str) -> None:
        """Adds it to the chat's documents, and starts reading."""
        previous = self._store.chats.document_ids(chat_id)
        document_ids = list(dict.fromkeys([*previous, document_id]))
        self.library.corpus(document_ids)  # First, since it may be refused
        self._store.chats.attach(chat_id, document_id)
        self._read_instead(previous, document_ids)

    def detach(self, chat_id: str, document_id: str) -> None:
        """The chat keeps its turns. Their KV goes, since it was computed from the document."""
        previous = self._store.chats.document_ids(chat_id)
        self._store.chats.detach(chat_id, document_id)
        self.assistant.engine.forget([chat_tag(chat_id)], "A document was taken out of the chat.")
        self._read_instead(previous, [each for each in previous if each != document_id])

    def ask(self, chat_id: str, text: str, options: AnswerOptions) -> Reply:
        """The question is saved before this returns."""
        text = well_formed(text)
        if not text.strip():
            raise RequestError("The question is empty.")
        document_ids = self._store.chats.document_ids(chat_id)
        corpus = self.library.corpus(document_ids) if document_ids else None
        with self._asking:
            (_, turns, num_dropped), live = self._load(chat_id)
            if live and not live.finish_reason:
                raise RequestError("Wait for this answer to end, or stop it, before you ask again.")
            question = Question(self.assistant, corpus, text, turns, num_dropped, can_wait=False)
            parent_id = turns[-1].answer_id if turns else None
            answer_id = self._store.chats.add_turn(
                chat_id, parent_id, text, question.num_dropped_turns
            )
            reply = question.start(options, chat_tag(chat_id))
            self.saver.watch(answer_id, reply)
        reading = self.library.reading(document_ids)
        if reading and question.unread:
            reading.need(question.unread)
        return reply

    def stop(self, chat_id: str) -> None:
        """The answer, or if there is none the reading."""
        chat, live = self._load(chat_id)
        if live and not live.finish_reason:
            live.cancel()
        elif reading := self.library.reading(chat.document_ids):
            reading.cancel()

    def rename(self, chat_id: str, title: str) -> None:
        self._store.chats.rename(chat_id, well_formed(title))

    def delete(self, chat_id: str) -> None:
        with self._asking:
            self._store.chats.delete(chat_id)
        self.assistant.tokenizer.forget()
        self.assistant.engine.forget([chat_tag(chat_id)], "The chat was deleted.")

    def close(self) -> None:
        """The engine first, so that its last words are saved."""
        self.assistant.close()
        self.saver.close()

    def _read_instead(self, previous: list[str], document_ids: list[str]) -> None:
        if previous != document_ids and (reading := self.library.reading(previous)):
            reading.cancel()
        if document_ids:
            self.library.read(document_ids)

    def _load(self, chat_id: str) -> tuple[StoredChat, Reply | None]:
        unsaved = self.saver.unsaved.copy()  # First: an answer leaves it only once it is stored.
        chat = self._store.chats.load(chat_id, self.assistant.tokenizer.fingerprint)
        turns = [
            turn._replace(answer=snapshot(unsaved[turn.answer_id]))
            if turn.answer_id in unsaved
            else turn
            for turn in chat.turns
        ]
        return chat._replace(turns=turns), unsaved.get(turns[-1].answer_id) if turns else None
