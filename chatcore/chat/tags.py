"""The names under which the KV cache knows chats and documents."""

import contextlib

from chatcore.engine.disk import DISK_ERRORS
from chatcore.engine.engine import Engine
from chatcore.store.store import Store


def chat_tag(chat_id: str) -> str:
    return f"chat:{chat_id}"


def document_tag(document_id: str) -> str:
    """Its cache scope too."""
    return f"document:{document_id}"


def tags_of(chat_id: str, document_ids: list[str]) -> list[str]:
    """The last document first, since its path leads through the others."""
    return [chat_tag(chat_id), *map(document_tag, reversed(document_ids))]


def forget_deleted(engine: Engine, store: Store) -> None:
    """KV can outlive its owner through a crash, or through another process that wrote it late."""
    with contextlib.suppress(*DISK_ERRORS):
        tags = engine.disk.tags()  # First, so that what is being added just now has its row.
        ids = store.all_ids()
        if stale := [tag for tag in tags if ":" in tag and tag.partition(":")[2] not in ids]:
            engine.forget(stale, "")
