"""Carries a deletion from the store into memory and the KV cache."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from chatcore.engine.maintenance import forget_on_disk
from chatcore.engine.protocol import Forget, ListTags
from chatcore.errors import StoreError
from chatcore.llm.tags import chat_tag, ids_in
from chatcore.store.changes import EVERYONE
from chatcore.store.store import Store

if TYPE_CHECKING:
    from chatcore.library.cache import DocumentCache
    from chatcore.llm.llm import LLM

REMOVED = "The account that this came from was removed."


class Cleaner:
    def __init__(self, llm: LLM, store: Store, documents: DocumentCache) -> None:
        self._llm = llm
        self._store = store
        self._documents = documents
        self._changing = threading.RLock()
        # These withdrawals are done, but stay on record for a replica that is down.
        self._told: set[int] = set()

    def move_to(self, llm: LLM, documents: DocumentCache) -> None:
        """Close the last model. Deletions wait, or it could write their KV to disk afterwards."""
        with self._changing:
            self._llm.engine.retire()
            self._llm, self._documents = llm, documents
        self.forget_deleted("")  # The new engine has listed the disk tier as it was at its start.

    def forget_deleted(self, reason: str) -> None:
        """Clear memory and the cache of all that is no longer stored, and end its requests."""
        with self._changing:
            self._llm.tokenizer.forget()
            try:
                tags = self._llm.engine.call(ListTags())
                self.forget_withdrawn(reason, *_deleted_tags(tags, self._store))
            finally:  # The text must leave memory even if the engine has stopped.
                self._documents.sweep(lambda ids: self._store.all_ids(among=ids))
                self._store.changes.tell(EVERYONE)
        self._store.eraser.try_to_finish()  # A job that has now stopped may have held up erasing.

    @contextmanager
    def deleting(self, reason: str) -> Iterator[None]:
        """Forget what is deleted inside, even if the store could not erase all of it."""
        try:
            yield
        except StoreError:
            self.forget_deleted(reason)
            raise
        self.forget_deleted(reason)

    def forget_withdrawn(self, reason: str, *tags: str) -> None:
        """Forget the KV of these tags, and of the chats and chains that have had something taken out."""
        if not ((erasures := self._store.eraser.pending("kv")) or tags):
            return
        with self._changing:
            if ids := {each.subject_id for each in erasures if each.id not in self._told}:
                # A chain's tags also name its documents, so they have to be looked up.
                listed = _tags_naming(ids, self._llm.engine.call(ListTags()))
                tags = (*tags, *map(chat_tag, ids), *listed)
            is_everywhere = self._llm.engine.call(Forget(list(tags), reason))
            self._told = set() if is_everywhere else {each.id for each in erasures}
        with contextlib.suppress(StoreError):  # A record that stays only has its work done again.
            self._store.eraser.mark_done(erasures if is_everywhere else [])


def forget_deleted_on_disk(store: Store, cache_folder: Path) -> None:
    """Clean the disk tier with no engine. The records stay, for a server that has the same KV."""
    forget_on_disk(cache_folder, lambda tags: stale_tags(tags, store))


def stale_tags(tags: Collection[str], store: Store) -> list[str]:
    """Pick the tags that name anything deleted, or a chat or chain that has had something taken out."""
    withdrawn = {each.subject_id for each in store.eraser.pending("kv")}
    return [*_deleted_tags(tags, store), *_tags_naming(withdrawn, tags)]


def _tags_naming(ids: set[str], tags: Collection[str]) -> list[str]:
    return [tag for tag in tags if not ids.isdisjoint(ids_in(tag))]


def _deleted_tags(tags: Collection[str], store: Store) -> list[str]:
    """List `tags` before the store is asked, or one that was made in between would seem deleted."""
    ids = store.all_ids(among={each for tag in tags for each in ids_in(tag)})
    return [tag for tag in tags if not ids.issuperset(ids_in(tag))]
