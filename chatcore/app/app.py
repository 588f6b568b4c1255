"""Wires the parts together. The page, the API, the commands and the Python API all start here."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from chatcore.accounts.limits import Limits
from chatcore.accounts.quotas import Quotas
from chatcore.chat.autosave import Autosaver
from chatcore.chat.chats import Chats
from chatcore.engine.protocol import CountUnfinished, IsReady
from chatcore.errors import ChatcoreError, EngineError
from chatcore.jobs.queue import JobQueue
from chatcore.library.cache import DocumentCache
from chatcore.library.cleanup import REMOVED, Cleaner
from chatcore.library.library import Library
from chatcore.library.watching import Watcher
from chatcore.llm.llm import LLM
from chatcore.llm.tags import user_tag
from chatcore.store.changes import EVERYONE
from chatcore.store.erasure import STORED
from chatcore.store.store import Store
from chatcore.store.tables import LOCAL_OWNER

_WATCH_SECONDS = 5
DRAIN_SECONDS = 60


class App:
    """It holds what all users of one process share, and gives each their own view of that."""

    def __init__(self, llm: LLM, store: Store, limits: Limits | None = None) -> None:
        self._serving = llm, DocumentCache(llm.prompter, llm.encoders)  # The two change together.
        self._changing = threading.Lock()
        self.store = store
        self.quotas = Quotas(limits, store, llm.engine)
        self.cleaner = Cleaner(llm, store, self.documents)
        self.cleaner.forget_deleted("")  # A crash may have cut a deletion short.
        self.autosaver = Autosaver(store.database, llm.tokenizer.fingerprint)
        self._closed = threading.Event()
        self.is_closed = False
        self._watchers: list[Watcher] = []
        threading.Thread(target=self._watch_store, name="watcher", daemon=True).start()

    @property
    def llm(self) -> LLM:
        return self._serving[0]

    @property
    def documents(self) -> DocumentCache:
        return self._serving[1]

    def library(self, owner_id: str = LOCAL_OWNER, names: Mapping[str, str] = {}) -> Library:
        llm, documents = self._serving
        own = llm.for_user(owner_id)
        return Library(owner_id, own, self.store, documents, self.quotas, self.cleaner, names)

    def chats(self, owner_id: str = LOCAL_OWNER, names: Mapping[str, str] = {}) -> Chats:
        return Chats(self.library(owner_id, names), self.store, self.autosaver, self.cleaner)

    def start_jobs(self) -> JobQueue:
        """Take up the jobs that were running at the last stop. Only a server calls this."""
        return JobQueue(self.store, self.quotas, self.cleaner, self.library)

    def watch(self, folder: Path) -> None:
        """Keep a collection of the admin's in step with the folder."""
        self._watchers.append(watcher := Watcher(folder, lambda: self.chats().collections))
        watcher.start()

    def change_model(self, llm: LLM, wait: Callable[[], object]) -> None:
        """Serve `llm` once the running answers have ended. If `wait` raises, nothing changes."""
        self.quotas.admit_to(None)
        try:
            while self._is_answering():
                self._stop_paused_answers()
                wait()
            with self._changing:
                if self._closed.is_set():
                    raise EngineError("Chatcore is stopping.")
                self.autosaver.tokenizer = llm.tokenizer.fingerprint
                self._serving = llm, DocumentCache(llm.prompter, llm.encoders)
                with contextlib.suppress(ChatcoreError):  # The next deletion or start cleans again.
                    self.cleaner.move_to(*self._serving)
        finally:
            self.quotas.admit_to(self.llm.engine)

    def why_unready(self) -> str | None:
        if self.quotas.is_draining or self._closed.is_set():
            return "stopping"
        if not self.llm.engine.call(IsReady()):
            return "no engine is running"
        try:
            self.store.accounts.invitation()
        except ChatcoreError:
            return "the database does not answer"
        return None

    def drain(self) -> None:
        """Refuse new questions, and let the running answers finish."""
        self.quotas.is_draining = True
        self.quotas.admit_to(None)
        self._stop_paused_answers()
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._is_answering() and time.monotonic() < deadline:
            time.sleep(0.05)

    def close(self) -> None:
        """The engine stops first, so that its last words are saved."""
        with self._changing:
            self._closed.set()
        for watcher in self._watchers:
            watcher.close()
        self.llm.close()
        for answer in self.autosaver.unsaved.copy().values():
            answer.resume()  # A paused one then finds that the engine has stopped.
        self.autosaver.close()
        self.is_closed = True
        self.store.changes.tell(EVERYONE)

    def _stop_paused_answers(self) -> None:
        for answer in self.autosaver.unsaved.copy().values():
            if answer.is_paused:
                answer.cancel()

    def _is_answering(self) -> bool:
        """Jobs and other background work do not count."""
        engine, owners = self.llm.engine, self.quotas.locks.copy()
        has_requests = any(engine.call(CountUnfinished(user_tag(each))) for each in owners)
        return has_requests or self.quotas.has_running_turns() or bool(self.autosaver.unsaved)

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
