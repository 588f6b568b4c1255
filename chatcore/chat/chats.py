"""A user's chats. A chat owns no KV: the prefix tree finds again whatever its prompts repeat."""

from __future__ import annotations

import hashlib
import textwrap
import uuid
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from chatcore.chat.answer import Answer
from chatcore.chat.asking import Question
from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.library import Library
from chatcore.chat.options import ChatOptions
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.room import Room
from chatcore.chat.saver import snapshot
from chatcore.chat.tags import chat_tag, tags_of
from chatcore.documents.questions import asks_for_summary
from chatcore.engine.request import Tier
from chatcore.errors import RequestError
from chatcore.store.chats import Choice, ListedChat, StoredChat, whole_branch
from chatcore.store.documents import ListedDocument
from chatcore.store.tables import LOCAL_OWNER
from chatcore.store.turns import Turn, TurnTree
from chatcore.text import one_line, well_formed

LIST_ROWS = 30
_MAX_HANDOUTS = 6
_TITLE_CHARACTERS = 70


class ChatView(NamedTuple):
    """The last turn's answer is `live` until it has ended and is saved."""

    title: str
    documents: dict[str, ListedDocument]
    reading: Reading | None
    options: ChatOptions
    tree: TurnTree
    turns: list[Turn]  # Those that were chosen
    live: Reply | None

    @property
    def num_dropped_turns(self) -> int:
        return self.tree.count_dropped(self.tree.branch)


class Skipped(NamedTuple):
    """How many of each list's newest rows are passed over."""

    chats: int = 0
    documents: int = 0
    shared: int = 0


class Listing(NamedTuple):
    """Each list has up to LIST_ROWS rows, and one more if it goes on."""

    chats: list[tuple[ListedChat, Tier | None]]  # With the slowest tier that holds each one's KV
    documents: list[ListedDocument]
    shared: list[ListedDocument]  # By others


class Chats:
    """It keeps no state of its own, so one is made for each request."""

    def __init__(
        self,
        room: Room,
        owner_id: str = LOCAL_OWNER,
        document_names: Mapping[str, str] | None = None,
    ) -> None:
        self.room = room
        self.owner_id = owner_id
        self.assistant = room.assistant.for_user(owner_id)
        self.library = Library(room, owner_id, document_names)
        self._rows = room.store.chats(owner_id)
        self._documents = room.store.documents(owner_id)
        self._asking = room.locks[owner_id]

    def create(self) -> str:
        self._rows.create(chat_id := uuid.uuid4().hex)
        return chat_id

    def ids(self) -> list[str]:
        return self._rows.ids()

    def search(self, words: str, skipped: Skipped | None = None) -> Listing:
        words, limit, skipped = well_formed(words).strip(), LIST_ROWS + 1, skipped or Skipped()
        found = self._rows.search(words, limit, skipped.chats)
        tiers = self.assistant.engine.locate([tags_of(c.id, c.document_ids) for c in found])
        return Listing(
            list(zip(found, tiers, strict=True)),
            self._documents.search(words, limit, skipped.documents),
            self._documents.search_others(words, limit, skipped.shared),
        )

    def find_turn(self, chat_id: str, words: str) -> int | None:
        """Where `search` found them, counting from 0, if that was in a turn of the branch."""
        return self._rows.find_turn(chat_id, well_formed(words).strip())

    def handouts(self) -> list[ListedDocument]:
        """The shared documents that a new chat offers."""
        return self._documents.newest_shared(_MAX_HANDOUTS)

    def view(self, chat_id: str, choose: Choice = whole_branch) -> ChatView:
        with self._asking:
            chat, live = self._load(chat_id, choose)
        if not chat.turns or chat.turns[-1].answer_id != chat.tree.branch[-1]:
            live = None
        documents = self.library.describe(chat.document_ids)
        reading, options = self.library.reading(chat.document_ids), ChatOptions(**chat.options)
        return ChatView(chat.title, documents, reading, options, chat.tree, chat.turns, live)

    def version(self, chat_id: str) -> str:
        """Changes with all that a chat at rest shows."""
        shown = (chat_id, self._rows.version(chat_id), [each.id for each in self.handouts()])
        return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]

    def is_answering(self, chat_id: str) -> bool:
        unsaved = list(self.room.saver.unsaved.copy())
        return bool(unsaved) and self._rows.holds_any(chat_id, unsaved)

    def require(self, chat_id: str) -> None:
        self._rows.require(chat_id)

    def start_about(self, document_id: str) -> str:
        """Returns the id of a chat about it that has no question yet."""
        chat_id = self._rows.find_unused(document_id) or self.create()
        self.attach(chat_id, document_id)
        return chat_id

    def bring_back(self, chat_id: str) -> None:
        """For when a chat is opened or typed in, so that its KV is back before it is needed."""
        self.assistant.engine.bring_back(tags_of(chat_id, self._rows.document_ids(chat_id)))

    def attach(self, chat_id: str, document_id: str) -> None:
        """Adds it to the chat's documents, and starts reading."""
        self.require(chat_id)
        self.room.require_free_requests(self.owner_id)
        # Indexing comes first, since it may refuse. The variable keeps the index for the corpus.
        _indexed = self.library.index(document_id)
        previous = self._rows.attach(chat_id, document_id)
        self.library.read_instead(previous, list(dict.fromkeys([*previous, document_id])))

    def detach(self, chat_id: str, document_id: str) -> None:
        """The chat keeps its turns. Their KV goes, since it was computed from the document."""
        previous = self._rows.document_ids(chat_id)
        self._rows.detach(chat_id, document_id)
        self.room.forget_withdrawn("A document was taken out of the chat.")
        self.library.read_instead(previous, [each for each in previous if each != document_id])

    def ask(
        self,
        chat_id: str,
        text: str,
        options: AnswerOptions | None = None,
        instead_of: int | None = None,
        can_wait: bool = False,
    ) -> Reply:
        """The question is saved before this returns. Instead of a turn, it opens a branch."""
        text = well_formed(text)
        if not text.strip():
            raise RequestError("The question is empty.")
        document_ids = self._rows.document_ids(chat_id)
        corpus = self.library.corpus(document_ids) if document_ids else None
        with self._asking:
            chat = self._load_at_rest(chat_id, partial(_still_seen, instead_of))
            self.room.require_free_requests(self.owner_id)
            self.room.require_storage(self.owner_id, len(text.encode()))
            num_dropped = chat.tree.count_dropped(chat.tree.before(instead_of))
            chosen = ChatOptions(**chat.options)
            question = Question(self.assistant, corpus, text, chat.turns, chosen, can_wait)
            names = [each.name for each in corpus.documents.values()] if corpus else []
            answer_id = self._rows.add_turn(
                chat_id,
                chat.turns[-1].answer_id if chat.turns else None,
                text,
                num_dropped + question.num_dropped_turns,
                _title(text, names),
            )
            reply = question.start(options or chosen.for_answer(), chat_tag(chat_id))
            self.room.saver.watch(answer_id, reply)
        if question.unread:
            self.library.read(document_ids, only=question.unread)
        return reply

    def regenerate(
        self, chat_id: str, answer_id: int, options: AnswerOptions | None = None
    ) -> Reply:
        question = self._rows.question_of(chat_id, answer_id)
        return self.ask(chat_id, question, options, instead_of=answer_id)

    def choose_branch(self, chat_id: str, answer_id: int) -> None:
        """The chat goes on from the newest turn that follows from this one."""
        with self._asking:
            tree = self._load_at_rest(chat_id, no_turns).tree
            self._rows.choose_branch(chat_id, tree.newest_after(answer_id))

    def complete(self, prompts: list[tuple[list[int], AnswerOptions]]) -> list[Answer]:
        """In no chat. All start, or none does."""
        answers: list[Answer] = []
        with self._asking:
            self.room.require_free_requests(self.owner_id, len(prompts))
            try:
                for prompt, options in prompts:
                    answers.append(self.assistant.answer(prompt, options))
            except RequestError:
                for answer in answers:
                    answer.cancel()
                raise
        return answers

    def stop(self, chat_id: str) -> None:
        """The answer, or if there is none the reading."""
        chat, live = self._load(chat_id, no_turns)
        if live and not live.finish_reason:
            live.cancel()
        elif reading := self.library.reading(chat.document_ids):
            reading.cancel()

    def read(self, chat_id: str) -> None:
        """Its documents, after a pause or a restart."""
        self.room.require_free_requests(self.owner_id)
        if document_ids := self._rows.document_ids(chat_id):
            self.library.read(document_ids)

    def set_options(self, chat_id: str, options: ChatOptions) -> None:
        options = replace(options, instructions=well_formed(options.instructions))
        self._rows.set_options(chat_id, asdict(options))

    def rename(self, chat_id: str, title: str) -> None:
        self._rows.rename(chat_id, well_formed(title))

    def delete(self, chat_id: str) -> None:
        with self._asking:
            _, live = self._load(chat_id, no_turns)
            self._rows.delete(chat_id)
        self.room.forget_deleted("The chat was deleted.")
        if live:  # A summary between two of its requests has none for the engine to end.
            live.cancel()
            live.wait()
            self.room.forget_withdrawn("The chat was deleted.", chat_tag(chat_id))

    def _load_at_rest(self, chat_id: str, choose: Choice) -> StoredChat:
        chat, live = self._load(chat_id, choose)
        if live and not live.finish_reason:
            raise RequestError("Wait for this answer to end, or stop it first.")
        return chat

    def _load(self, chat_id: str, choose: Choice) -> tuple[StoredChat, Reply | None]:
        """With the branch's last answer, if that is not stored whole yet."""
        unsaved = self.room.saver.unsaved.copy()  # First: an answer leaves it once it is stored.
        chat = self._rows.load(chat_id, self.assistant.tokenizer.fingerprint, choose)
        for index, turn in enumerate(chat.turns):
            if reply := unsaved.get(turn.answer_id):
                chat.turns[index] = turn._replace(answer=snapshot(reply))
        return chat, unsaved.get(chat.tree.branch[-1]) if chat.tree.branch else None


def no_turns(_tree: TurnTree) -> list[int]:
    return []


def _still_seen(instead_of: int | None, tree: TurnTree) -> list[int]:
    path = tree.before(instead_of)
    return path[tree.count_dropped(path) :]


def _title(question: str, document_names: list[str]) -> str:
    """From the first question, at no cost to the model."""
    if document_names and asks_for_summary(question):
        return f"Summary of {', '.join(document_names)}"
    line = one_line(question)[: 2 * _TITLE_CHARACTERS]
    short = textwrap.shorten(line, _TITLE_CHARACTERS, placeholder="…")
    return short if len(short) > 1 else line[:_TITLE_CHARACTERS]  # Some scripts have no spaces.
