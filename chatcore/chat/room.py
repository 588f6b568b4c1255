"""What all users of one process share: the model, the store, and what is open or being saved."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from weakref import WeakValueDictionary

from chatcore.chat.assistant import Assistant
from chatcore.chat.corpus import IndexedDocument
from chatcore.chat.limits import Limits
from chatcore.chat.saver import Saver
from chatcore.chat.shelf import Opened, Shelf
from chatcore.chat.tags import chat_tag, stale_tags, user_tag
from chatcore.documents.document import Document
from chatcore.errors import ChatcoreError, LimitError, StoreError
from chatcore.sizes import format_size
from chatcore.store.erasure import STORED
from chatcore.store.store import Store

REMOVED = "The account that this came from was removed."
_WATCH_SECONDS = 5


class Room:
    def __init__(self, assistant: Assistant, store: Store, limits: Limits | None = None) -> None:
        self.assistant = assistant
        self.store = store
        self.limits = limits
        self.documents = Shelf[Document](lambda document: len(document.text))
        self.corpora = Shelf[Opened](
            lambda opened: sum(map(len, opened.corpus.index.texts.values())), Opened.close
        )
        self.indexed: WeakValueDictionary[str, IndexedDocument] = WeakValueDictionary()
        self.locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # By user
        self.forget_deleted("")  # A crash may have cut a deletion short.
        self.saver = Saver(store.database, assistant.tokenizer.fingerprint)
        self._closed = threading.Event()
        threading.Thread(target=self._watch_store, name="watcher", daemon=True).start()

    def forget_deleted(self, reason: str) -> None:
        """Clear memory and the cache of all that is no longer stored, and end its requests."""
        engine = self.assistant.engine
        self.assistant.tokenizer.forget()
        self.forget_withdrawn(reason, *stale_tags(engine.tags(), self.store))
        open_ids = self.documents.ids() | self.corpora.ids()
        deleted = open_ids - self.store.all_ids(among=open_ids)
        for shelf in (self.documents, self.corpora):
            shelf.drop(lambda ids: not deleted.isdisjoint(ids))
        self.store.eraser.try_to_finish()  # A job that has now stopped may have held up erasing.

    def forget_withdrawn(self, reason: str, *tags: str) -> None:
        """Forget the KV of these tags, and of the chats that a document has been taken out of."""
        erasures = self.store.eraser.pending("kv")
        if forgotten := [*tags, *(chat_tag(each.subject_id) for each in erasures)]:
            self.assistant.engine.forget(forgotten, reason)
        with contextlib.suppress(StoreError):  # A record that stays only has its work done again.
            self.store.eraser.mark_done(erasures)

    def require_storage(self, owner_id: str, num_bytes: int) -> None:
        if (
            self.limits
            and (used := self.store.count_bytes(owner_id)) + num_bytes > self.limits.stored_bytes
        ):
            raise LimitError(
                f"This needs {format_size(num_bytes)}, but you have stored {format_size(used)} of "
                f"the {format_size(self.limits.stored_bytes)} that each user may. "
                "Delete a document or a chat first.",
                retry_seconds=3600,
            )

    def require_free_requests(self, owner_id: str, wanted: int = 1) -> None:
        count = self.assistant.engine.num_unfinished[user_tag(owner_id)]
        if self.limits and count + wanted > self.limits.requests:
            raise LimitError(
                f"You have {count} requests under way and ask for {wanted} more, "
                f"but the limit is {self.limits.requests}. "
                "Wait for one to end.",
                retry_seconds=5,
            )

    def close(self) -> None:
        """The engine first, so that its last words are saved."""
        self._closed.set()
        self.assistant.close()
        self.saver.close()

    def _watch_store(self) -> None:
        """Follow `chatcore users remove`, which cannot reach this process, and retry erasing."""
        known = {account.id for account in self.store.accounts.all()}
        while not self._closed.wait(_WATCH_SECONDS):
            with contextlib.suppress(ChatcoreError):
                known |= (
                    self.locks.copy().keys()
                )  # These users have made a request since the start.
                if removed := known - self.store.all_ids(among=known):
                    self.forget_deleted(REMOVED)
                    known -= removed
                    for owner_id in removed:
                        self.locks.pop(owner_id, None)
                elif self.store.eraser.pending(*STORED) and self.store.eraser.finish():
                    self.forget_deleted("It was deleted.")
