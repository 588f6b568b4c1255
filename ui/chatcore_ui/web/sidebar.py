"""The lists of chats and documents as HTML."""

from __future__ import annotations

from html import escape

from chatcore.chat.chats import LIST_ROWS, Listing, Skipped
from chatcore.llm.llm import LLM
from chatcore.settings import WORDS_ALONE
from chatcore.sizes import format_size
from chatcore.store.accounts import Account
from chatcore.store.chats import ListedChat
from chatcore.store.collections import ListedCollection
from chatcore.store.documents import ListedDocument
from chatcore.text import counted
from chatcore_ui.web.elements import button, icon, icon_button, line, short_name


def render_sidebar(
    listing: Listing,
    skipped: Skipped,
    open_chat_id: str,
    words: str,
    account: Account | None,
    llm: LLM,
) -> str:
    chats = [_chat(chat, chat.id == open_chat_id) for chat in listing.chats]
    shared = [_document(each, False) for each in listing.shared]
    own = [_document(each, account is not None) for each in listing.documents]
    lists = (
        _section("Shared with the room", shared, "shared", skipped.shared)
        + _section("Chats", chats, "chats", skipped.chats)
        + _section(
            "Collections", list(map(_collection, listing.collections[:LIST_ROWS])), "collections", 0
        )
        + _section("Your documents", own, "documents", skipped.documents)
    )
    nothing = "Nothing matches." if words.strip() else "Your chats and documents will be kept here."
    links = [
        ("library", "folder", "Library"),
        ("batch", "table", "Batch"),
        ("engine", "engine", "Engine"),
    ]
    if account:
        links += [("room", "people", "Invite people")] if account.is_admin else []
        links += [("account", "person", account.name)]
    footer = "".join(
        f'<a href="{to}">{icon(name)}<span>{escape(text)}</span></a>' for to, name, text in links
    )
    footer += icon_button("theme", "theme", "Light or dark")
    return (
        f'<div class="lists">{lists or line("status", nothing)}</div>'
        + (line("doubt", llm.warning) if llm.warning else "")
        + ("" if llm.encoders else line("status words-alone", WORDS_ALONE))
        + f'<div class="links">{_model(llm, not account or account.is_admin)}{footer}</div>'
    )


def _model(llm: LLM, can_change: bool) -> str:
    target = ' href="models" title="Change the model"' if can_change else ""
    name = escape(short_name(llm.model_name))
    return f'<a class="model"{target}>{icon("model")}<span>{name}</span></a>'


def _section(heading: str, rows: list[str], name: str, num_skipped: int) -> str:
    def step(text: str, skip: int) -> str:
        return button("list-from", text, "small", f"{text}: {heading}", id=name, skip=skip)

    steps = step("Newest", 0) if num_skipped > LIST_ROWS else ""
    steps += step("Newer", max(0, num_skipped - LIST_ROWS)) if num_skipped else ""
    steps += step("Older", num_skipped + LIST_ROWS) if len(rows) > LIST_ROWS else ""
    pager = f'<div class="pager">{steps}</div>' if steps else ""
    listed = f'<h2 id="list-{name}">{heading}</h2><ul>{"".join(rows[:LIST_ROWS])}</ul>{pager}'
    return listed if rows or steps else ""


def _chat(chat: ListedChat, is_open: bool) -> str:
    return (
        f'<li class="chat" aria-current="{str(is_open).lower()}">'
        + button("open", chat.title, "name", chat.title, id=chat.id)
        + '<span class="tools">'
        + icon_button("rename", "edit", "Rename chat", id=chat.id, name=chat.title)
        + icon_button("delete", "delete", "Delete chat", id=chat.id, name=chat.title)
        + "</span></li>"
    )


def _collection(collection: ListedCollection) -> str:
    facts, name = [counted(collection.num_files, "file")], collection.name
    if collection.is_shared:
        facts.append(
            "shared" if collection.is_own else f"from {collection.owner_name or 'the admin'}"
        )
    label = escape(f"The files of {name}")
    target = f'href="library/{collection.id}" title="{label}" aria-label="{label}"'
    files = f'<a class="tool" {target}>{icon("folder")}</a>'
    return (
        '<li class="file collection">'
        + button("open-collection", name, "name", f"New chat about {name}", id=collection.id)
        + f'<div class="row">{line("status", ", ".join(facts))}{files}</div></li>'
    )


def _document(document: ListedDocument, can_share: bool) -> str:
    data = {"id": document.id, "name": document.name}
    facts = [f"{format_size(document.num_bytes)} stored"]
    tools = icon_button("use", "add", "Add to this chat", **data)
    tools += icon_button("download", "download", "Download the file", **data)
    if can_share and document.is_shared:
        facts.append("shared")
        tools += icon_button("unshare", "lock", "Stop sharing", **data)
    elif can_share:
        tools += icon_button("share", "people", "Share with the room", **data)
    if document.is_own:
        tools += icon_button("delete-document", "delete", "Delete document", **data)
    else:
        facts = [f"from {document.owner_name or 'the admin'}"]
    return (
        '<li class="file">'
        + button(
            "open-document",
            document.name,
            "name",
            f"New chat about {document.name}",
            id=document.id,
        )
        + f'<div class="row">{line("status", ", ".join(facts))}{tools}</div></li>'
    )
