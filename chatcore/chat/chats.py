"""A user's chats. A chat owns no KV: the prefix tree finds again whatever its prompts repeat."""

from __future__ import annotations

import threading
import uuid
from typing import NamedTuple

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.library import DocumentView, Library
from chatcore.chat.prompts import build_prompt
from chatcore.chat.saver import Saver, snapshot
from chatcore.chat.tags import chat_tag, document_tag, forget_deleted, tags_of
from chatcore.engine.request import Tier
from chatcore.errors import RequestError
from chatcore.store.chats import StoredChat, Turn
from chatcore.store.documents import Listed
from chatcore.store.store import Store
from chatcore.text import well_formed

MAX_LISTED = 100


class ChatView(NamedTuple):
    """The last turn's answer is `live` until it has ended and is saved."""

    document: DocumentView | None
    turns: list[Turn]
    num_dropped_turns: int
    live: Answer | None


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
        tiers = self.assistant.engine.locate([tags_of(chat.id, chat.document_id) for chat in found])
        chats = [
            (Listed(chat.id, chat.title), tier) for chat, tier in zip(found, tiers, strict=True)
        ]
        return Listing(chats, self._store.documents.search(words, MAX_LISTED))

    def view(self, chat_id: str) -> ChatView:
        with self._asking:
            chat, live = self._load(chat_id)
        document = self.library.view(chat.document_id) if chat.document_id else None
        return ChatView(document, chat.turns, chat.num_dropped_turns, live)

    def version(self, chat_id: str) -> str:
        """Changes with each question, and with the chat's document."""
        return self._store.chats.version(chat_id)

    def start_about(self, document_id: str) -> str:
        """Returns the id of a chat about it that has no question yet."""
        chat_id = self._store.chats.find_unused(document_id) or uuid.uuid4().hex
        self.attach(chat_id, document_id)
        return chat_id

    def bring_back(self, chat_id: str) -> None:
        """For when a chat is opened or typed in, so that its KV is back before it is needed."""
        self.assistant.engine.bring_back(tags_of(chat_id, self._load(chat_id)[0].document_id))

    def attach(self, chat_id: str, document_id: str) -> None:
        """Replaces the chat's document, and keeps its turns."""
        previous = self._load(chat_id)[0].document_id
        self.library.read(document_id)
        self._store.chats.attach(chat_id, document_id)
        if previous != document_id and (reading := self.library.reading(previous)):
            reading.cancel()

    def ask(self, chat_id: str, question: str, options: AnswerOptions) -> Answer:
        """The question is saved before this returns."""
        question = well_formed(question)
        if not question.strip():
            raise RequestError("The question is empty.")
        with self._asking:
            (document_id, turns, num_dropped), live = self._load(chat_id)
            if live and not live.finish_reason:
                raise RequestError("Wait for this answer to end, or stop it, before you ask again.")
            prefix = self.library.prefix(document_id) if document_id else None
            prompt, num_dropped = build_prompt(self.assistant, prefix, question, turns, num_dropped)
            spans = (
                prefix.spans(prompt, document_tag(document_id)) if prefix and document_id else ()
            )
            parent_id = turns[-1].answer_id if turns else None
            answer_id = self._store.chats.add_turn(chat_id, parent_id, question, num_dropped)
            answer = self.assistant.answer(prompt, options, spans, chat_tag(chat_id))
            self.saver.watch(answer_id, answer)
        reading = self.library.reading(document_id)
        if document_id and reading and reading.finish_reason in ("cancelled", "error"):
            self.library.read(document_id)
        return answer

    def stop(self, chat_id: str) -> None:
        chat, live = self._load(chat_id)
        for answer in filter(None, (live, self.library.reading(chat.document_id))):
            answer.cancel()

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

    def _load(self, chat_id: str) -> tuple[StoredChat, Answer | None]:
        unsaved = self.saver.unsaved.copy()  # First: an answer leaves it only once it is stored.
        chat = self._store.chats.load(chat_id, self.assistant.tokenizer.fingerprint)
        turns = [
            turn._replace(answer=snapshot(unsaved[turn.answer_id]))
            if turn.answer_id in unsaved
            else turn
            for turn in chat.turns
        ]
        return chat._replace(turns=turns), unsaved.get(turns[-1].answer_id) if turns else None
