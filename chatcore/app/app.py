"""Wires the parts together. The page, the API, the commands and the Python API all start here."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping

from chatcore.accounts.limits import Limits
from chatcore.accounts.quotas import Quotas
from chatcore.chat.autosave import Autosaver
from chatcore.chat.chats import Chats
from chatcore.errors import ChatcoreError
from chatcore.jobs.queue import JobQueue
from chatcore.library.cache import DocumentCache
from chatcore.library.cleanup import REMOVED, Cleaner
from chatcore.library.library import Library
from chatcore.llm.llm import LLM
from chatcore.store.erasure import STORED
from chatcore.store.store import Store
from chatcore.store.tables import LOCAL_OWNER

_WATCH_SECONDS = 5


class App:
    """It holds what all users of one process share, and gives each their own view of that."""

    def __init__(self, llm: LLM, store: Store, limits: Limits | None = None) -> None:
        self.llm = llm
        self.store = store
        self.quotas = Quotas(limits, store, llm.engine)
        self.documents = DocumentCache(llm.prompter)
        self.cleaner = Cleaner(llm, store, self.documents)
        self.cleaner.forget_deleted("")  # A crash may have cut a deletion short.
        self.autosaver = Autosaver(store.database, llm.tokenizer.fingerprint)
        self._closed = threading.Event()
        threading.Thread(target=self._watch_store, name="watcher", daemon=True).start()

    def library(self, owner_id: str = LOCAL_OWNER, names: Mapping[str, str] = {}) -> Library:
        llm = self.llm.for_user(owner_id)
        return Library(owner_id, llm, self.store, self.documents, self.quotas, self.cleaner, names)

    def chats(self, owner_id: str = LOCAL_OWNER, names: Mapping[str, str] = {}) -> Chats:
        return Chats(self.library(owner_id, names), self.store, self.autosaver, self.cleaner)

    def start_jobs(self) -> JobQueue:
        """Take up the jobs that were running at the last stop. Only a server calls this."""
        return JobQueue(self.store, self.quotas, self.cleaner, self.library)

    def close(self) -> None:
        """The engine stops first, so that its last words are saved."""
        self._closed.set()
        self.llm.close()
        self.autosaver.close()

    def _watch_store(self) -> None:
        """Follow `chatcore users remove`, which cannot reach this process, and retry erasing."""
        known = {account.id for account in self.store.accounts.all()}
        while not self._closed.wait(_WATCH_SECONDS):
            with contextlib.suppress(ChatcoreError):
                known |= self.quotas.locks.copy().keys()  # These users have made a request.
                if removed := known - self.store.all_ids(among=known):
                    self.cleaner.forget_deleted(REMOVED)
                    known -= removed
                    for owner_id in removed:
                        self.quotas.locks.pop(owner_id, None)
                elif self.store.eraser.pending(*STORED) and self.store.eraser.finish():
                    self.cleaner.forget_deleted("It was deleted.")
