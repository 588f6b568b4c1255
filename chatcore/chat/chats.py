"""A user's chats. A chat owns no KV: the prefix tree finds again whatever its prompts repeat."""

from __future__ import annotations

import contextlib
import textwrap
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from chatcore.chat.autosave import Autosaver, snapshot
from chatcore.chat.options import ChatOptions
from chatcore.chat.responses import Responses
from chatcore.engine.protocol import BringBack
from chatcore.errors import NotFoundError, RequestError
from chatcore.library.cleanup import Cleaner
from chatcore.library.collections import Collections
from chatcore.library.library import Library
from chatcore.library.rereading import moved
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.output_parser import parse_stored
from chatcore.llm.tags import chat_tag, tags_of
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Corpus
from chatcore.qa.evidence import Evidence
from chatcore.qa.judge import asks_for_summary
from chatcore.qa.plan import PastTurn, plan_answer
from chatcore.qa.prefill import Prefill, is_cached
from chatcore.qa.prompts import PromptOptions
from chatcore.qa.run import start_answer
from chatcore.store.chats import Choice, ListedChat, StoredChat, whole_branch
from chatcore.store.collections import ListedCollection
from chatcore.store.documents import ListedDocument
from chatcore.store.store import Store
from chatcore.store.turns import Turn, TurnTree
from chatcore.text import one_line, well_formed

LIST_ROWS = 30
_MAX_HANDOUTS = 6
_TITLE_CHARACTERS = 70


class ChatView(NamedTuple):
    """The last turn's answer is `live` until it has ended and is saved."""

    title: str
    documents: dict[str, ListedDocument]
    prefill: Prefill | None
    options: ChatOptions
    tree: TurnTree
    turns: list[Turn]  # Only the turns that were asked for are loaded.
    live: Answer | None
    collection: ListedCollection | None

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

    chats: list[ListedChat]
    collections: list[ListedCollection]
    documents: list[ListedDocument]
    shared: list[ListedDocument]  # Other users have shared these.


class Chats:
    """This view keeps no state of its own, so one is made for each request."""

    def __init__(
        self, library: Library, store: Store, autosaver: Autosaver, cleaner: Cleaner
    ) -> None:
        self.library = library
        self.owner_id = library.owner_id
        self.llm = library.llm
        self.collections = Collections(library, store.collections(self.owner_id), cleaner)
        self.responses = Responses(library, store.responses(self.owner_id), cleaner)
        self.autosaver = autosaver
        self._quotas = library.quotas
        self._cleaner = cleaner
        self._rows = store.chats(self.owner_id)
        self._documents = store.documents(self.owner_id)
        self._asking = self._quotas.locks[self.owner_id]

    def create(self, collection_id: str | None = None) -> str:
        self._rows.create(chat_id := uuid.uuid4().hex, collection_id)
        return chat_id

    def ids(self) -> list[str]:
        return self._rows.ids()

    def search(
        self, words: str, skipped: Skipped | None = None, known: Listing | None = None
    ) -> Listing:
        """List what holds the words. Of a `known` listing, only the chats are read again."""
        words, limit, skipped = well_formed(words).strip(), LIST_ROWS + 1, skipped or Skipped()
        found = self._rows.search(words, limit, skipped.chats)
        if known:
            return known._replace(chats=found)
        return Listing(
            found,
            self.collections.search(words, limit),
            self._documents.search(words, limit, skipped.documents),
            self._documents.search_others(words, limit, skipped.shared),
        )

    def find_turn(self, chat_id: str, words: str) -> int | None:
        """Return the number, from 0, of the branch's turn in which `search` found the words."""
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
        prefill = self.library.prefill_of(chat.document_ids)
        options = ChatOptions.from_stored(chat.options, self.llm.recommended_sampling)
        collection = None
        with contextlib.suppress(NotFoundError):
            collection = self.collections.get(chat.collection_id) if chat.collection_id else None
        return ChatView(
            chat.title, documents, prefill, options, chat.tree, chat.turns, live, collection
        )

    def titles(self, chat_ids: list[str]) -> dict[str, str]:
        return self._rows.titles(chat_ids)

    def require(self, chat_id: str) -> None:
        self._rows.require(chat_id)

    def start_about(self, document_id: str) -> str:
        """Return the id of a chat about the document that has no question yet."""
        chat_id = self._rows.find_unused(document_id) or self.create()
        self.attach(chat_id, document_id)
        return chat_id

    def start_about_collection(self, collection_id: str) -> str:
        members = self.collections.members(collection_id)
        ids = [each.document_id for each in members if each.document_id]
        self.change_documents(chat_id := self.create(collection_id), ids)
        return chat_id

    def bring_back(self, chat_id: str) -> None:
        """Start loading the KV of a chat that is opened or typed in, before it is needed."""
        self.llm.engine.call(BringBack(tags_of(chat_id, self._rows.document_ids(chat_id))))

    def attach(self, chat_id: str, document_id: str) -> None:
        self.change_documents(chat_id, [document_id])

    def change_documents(
        self, chat_id: str, added: Sequence[str] = (), removed: Sequence[str] = ()
    ) -> None:
        """Start prefilling the new list. A removal keeps the turns, but their KV goes with it."""
        self.require(chat_id)
        if added:
            self._quotas.require_free_requests(self.llm)
        # Indexing comes first, since it may refuse. The variable keeps the indexes for the corpus.
        _indexed = self.library.indexes(added)
        # A question either starts first, and is ended below, or sees the change.
        with self._asking:
            before, after = self._rows.change_documents(chat_id, list(added), list(removed))
        if removed:
            self._cleaner.forget_withdrawn("A document was taken out of the chat.")
        self.library.prefill_instead(before, after, self._rows.any_has_exactly(before))

    def ask(
        self,
        chat_id: str,
        text: str,
        options: GenerationOptions | None = None,
        instead_of: int | None = None,
        can_wait: bool = False,
    ) -> Answer:
        """Save the question and start its answer. With `instead_of`, it opens a branch there."""
        text = well_formed(text)
        if not text.strip():
            raise RequestError("The question is empty.")
        # Opening a corpus can take seconds, so it is done before the user's lock is taken.
        document_ids = self._rows.document_ids(chat_id)
        corpus = self.library.corpus(document_ids) if document_ids else None
        if corpus and can_wait:
            corpus.wait_for_vectors()
        with self._asking:
            chat = self._load_at_rest(chat_id, partial(_still_seen, instead_of))
            if chat.document_ids != document_ids:
                document_ids = chat.document_ids
                corpus = self.library.corpus(document_ids) if document_ids else None
            self._quotas.require_free_requests(self.llm)
            self._quotas.require_storage(self.owner_id, len(text.encode()))
            num_dropped = chat.tree.count_dropped(chat.tree.before(instead_of))
            chosen = ChatOptions.from_stored(chat.options, self.llm.recommended_sampling)
            plan = plan_answer(
                text,
                [_as_past_turn(turn, corpus) for turn in chat.turns],
                corpus,
                self.llm.prompter,
                PromptOptions(chosen.instructions, chosen.thinks),
                lambda prefix: can_wait or is_cached(self.llm, prefix),
                self.llm.encoders,
                self.library.names,
            )
            names = [each.name for each in corpus.documents.values()] if corpus else []
            answer_id = self._rows.add_turn(
                chat_id,
                chat.turns[-1].answer_id if chat.turns else None,
                text,
                num_dropped + plan.num_dropped_turns,
                _title(text, names),
            )
            options = options or chosen.for_generation(self.llm.recommended_sampling)
            answer = start_answer(self.llm, plan, corpus, options, chat_tag(chat_id))
            self.autosaver.watch(answer_id, answer, self.owner_id)
        if plan.to_prefill:
            self.library.prefill(document_ids, only=plan.to_prefill)
        return answer

    def regenerate(
        self, chat_id: str, answer_id: int, options: GenerationOptions | None = None
    ) -> Answer:
        question = self._rows.question_of(chat_id, answer_id)
        return self.ask(chat_id, question, options, instead_of=answer_id)

    def choose_branch(self, chat_id: str, answer_id: int) -> None:
        """The chat goes on from the newest turn that follows from this one."""
        with self._asking:
            tree = self._load_at_rest(chat_id, no_turns).tree
            self._rows.choose_branch(chat_id, tree.newest_after(answer_id))

    def stop(self, chat_id: str) -> None:
        _, live = self._load(chat_id, no_turns)
        if live:
            live.cancel()

    def pause(self, chat_id: str) -> None:
        """Pause the prefill of the chat's documents, and a summary that is still taking notes."""
        chat, live = self._load(chat_id, no_turns)
        if live:
            live.pause()
        if prefill := self.library.prefill_of(chat.document_ids):
            prefill.cancel()

    def prefill(self, chat_id: str) -> None:
        """Go on after a pause or a restart."""
        self._quotas.require_free_requests(self.llm)
        chat, live = self._load(chat_id, no_turns)
        if live:
            live.resume()
        if chat.document_ids:
            self.library.prefill(chat.document_ids)

    def set_options(self, chat_id: str, options: ChatOptions) -> None:
        options = replace(options, instructions=well_formed(options.instructions))
        self._rows.set_options(chat_id, asdict(options))

    def rename(self, chat_id: str, title: str) -> None:
        self._rows.rename(chat_id, well_formed(title))

    def delete(self, chat_id: str) -> None:
        with self._cleaner.deleting("The chat was deleted."), self._asking:
            _, live = self._load(chat_id, no_turns)
            self._rows.delete(chat_id)
        if live:  # A summary between two of its requests has none for the engine to end.
            live.cancel()
            live.wait()
            self._cleaner.forget_withdrawn("The chat was deleted.", chat_tag(chat_id))

    def _load_at_rest(self, chat_id: str, choose: Choice) -> StoredChat:
        chat, live = self._load(chat_id, choose)
        if live and not live.finish_reason:
            raise RequestError("Wait for this answer to end, or stop it first.")
        return chat

    def _load(self, chat_id: str, choose: Choice) -> tuple[StoredChat, Answer | None]:
        """Load the chat, and the branch's last answer if that is not stored whole yet."""
        unsaved = self.autosaver.unsaved.copy()  # Copy first, since storing removes an answer.
        chat = self._rows.load(chat_id, self.llm.tokenizer.fingerprint, choose)
        for index, turn in enumerate(chat.turns):
            if answer := unsaved.get(turn.answer_id):
                chat.turns[index] = turn._replace(answer=snapshot(answer))
        return chat, unsaved.get(chat.tree.branch[-1]) if chat.tree.branch else None


def _as_past_turn(turn: Turn, corpus: Corpus | None) -> PastTurn:
    stored = turn.answer
    evidence = Evidence.from_json(stored.evidence) if stored.evidence else Evidence("whole")
    evidence = moved(evidence, corpus.documents if corpus else {})
    return PastTurn(turn.question, parse_stored(stored.text).text, stored.tokens, evidence)


def no_turns(_tree: TurnTree) -> list[int]:
    return []


def _still_seen(instead_of: int | None, tree: TurnTree) -> list[int]:
    path = tree.before(instead_of)
    return path[tree.count_dropped(path) :]


def _title(question: str, document_names: list[str]) -> str:
    """Make a title of the first question, at no cost to the model."""
    if document_names and asks_for_summary(question):
        return f"Summary of {', '.join(document_names)}"
    line = one_line(question)[: 2 * _TITLE_CHARACTERS]
    short = textwrap.shorten(line, _TITLE_CHARACTERS, placeholder="…")
    return short if len(short) > 1 else line[:_TITLE_CHARACTERS]  # Some scripts have no spaces.
