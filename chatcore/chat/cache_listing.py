"""The cache as one user may see it: their own things by name, and the rest by size alone."""

from __future__ import annotations

import hmac
import secrets
from collections import Counter
from typing import NamedTuple

from chatcore.chat.chats import Chats
from chatcore.engine.protocol import Holding, Tier
from chatcore.llm.tags import ids_in

_KEY = secrets.token_bytes(16)
_OTHERS = {
    "document": "Someone's document",
    "chat": "Someone's chat",
    "user": "Someone's API requests",
}


class Entry(NamedTuple):
    key: str  # It stays the same from one look to the next, but reveals no id.
    follows: str  # This is the key of the document that the entry starts with, if any.
    is_document: bool
    is_chat: bool
    name: str
    blocks: dict[Tier, int]
    num_requests: int


def list_cache(
    chats: Chats, holdings: dict[str, Holding], job_names: dict[str, str]
) -> list[Entry]:
    ids = [each for tag in holdings for each in ids_in(tag)]
    names = {key: each.name for key, each in chats.library.describe(ids).items()}
    names |= {key: title or "Your new chat" for key, title in chats.titles(ids).items()}
    names[chats.owner_id] = "Your API requests"
    entries = []
    for tag, holding in holdings.items():
        kind, _, named = tag.partition(":")
        if kind == "user":  # A stored response has a tag of its own, too.
            named = named.partition(",")[0]
        own_jobs = (f"Batch: {job_names[each]}" for each in ids_in(tag) if each in job_names)
        name = names.get(named) if kind in _OTHERS else next(own_jobs, "Batch work")
        entries.append(
            Entry(
                _disguise(f"{kind}:{named}" if kind in _OTHERS else str(name)),
                _disguise(holding.follows) if holding.follows else "",
                kind == "document",
                kind == "chat",
                name or _OTHERS[kind],
                dict(holding.blocks),
                holding.num_requests,
            )
        )
    return _joined(entries)


def _joined(entries: list[Entry]) -> list[Entry]:
    """Each row of a job has a tag of its own, but the job is listed once."""
    joined: dict[str, Entry] = {}
    for entry in entries:
        if known := joined.get(entry.key):
            blocks = dict(Counter(known.blocks) + Counter(entry.blocks))
            entry = known._replace(
                blocks=blocks, num_requests=max(known.num_requests, entry.num_requests)
            )
        joined[entry.key] = entry
    return list(joined.values())


def _disguise(tag: str) -> str:
    return hmac.new(_KEY, tag.encode(), "sha256").hexdigest()[:12]
