"""The lists of chats and documents as HTML."""

from __future__ import annotations

from html import escape

from chatcore.chat.chats import MAX_LISTED, Listing
from chatcore.engine.request import Tier
from chatcore.store.documents import Listed

_MARKS: dict[Tier | None, tuple[str, str]] = {
    "pool": ("pool", "Resident: the next answer starts at once"),
    "host": ("host", "Swapped to host memory: it comes back when you open it"),
    "disk": ("disk", "On disk: it comes back when you open it"),
    None: ("cold", "Not cached: it is read again with the next question"),
}


def render_sidebar(listing: Listing, open_chat_id: str, words: str) -> str:
    chats = [_chat(chat, tier, chat.id == open_chat_id) for chat, tier in listing.chats]
    documents = [_document(document) for document in listing.documents]
    nothing = "Nothing matches." if words.strip() else "Your chats will be kept here."
    return (
        _section("Chats", chats) + _section("Documents", documents)
        or f'<p class="status">{nothing}</p>'
    )


def _section(heading: str, rows: list[str]) -> str:
    more = f'<p class="status">These are the newest {MAX_LISTED}. Search finds the rest.</p>'
    ending = more if len(rows) == MAX_LISTED else ""
    return f"<h2>{heading}</h2><ul>{''.join(rows)}</ul>{ending}" if rows else ""


def _chat(chat: Listed, tier: Tier | None, is_open: bool) -> str:
    mark, meaning = _MARKS[tier]
    return (
        f'<li class="chat" data-id="{chat.id}" aria-current="{str(is_open).lower()}">'
        + _button("open", chat.name, chat.name)
        + f'<span class="mark {mark}" title="{meaning}">{mark}</span>'
        + _button("rename", "✎", "Rename chat")
        + _button("delete", "✕", "Delete chat")
        + "</li>"
    )


def _document(document: Listed) -> str:
    return (
        f'<li class="file" data-id="{document.id}">'
        + _button("open-document", document.name, f"New chat about {document.name}")
        + _button("delete-document", "✕", "Delete document")
        + "</li>"
    )


def _button(action: str, text: str, label: str) -> str:
    label = escape(label)
    attributes = f'data-action="{action}" title="{label}" aria-label="{label}"'
    return f"<button {attributes}>{escape(text)}</button>"
