"""What stands above a chat: its title, its documents, and how far they have been read."""

from __future__ import annotations

from html import escape

from chatcore.chat.chats import ChatView
from chatcore.qa.prefill import Prefill
from chatcore.retrieval.passages import Passage
from chatcore.store.documents import ListedDocument
from chatcore.text import counted
from chatcore_ui.web.elements import button, icon, icon_button, line, link

_MAX_LISTED = 5

_DOCUMENT_GONE = (
    "This chat's document was taken out or deleted, or is shared no longer. "
    "New answers come from the model alone."
)


def render_header(view: ChatView, can_share: bool) -> str:
    bar = (
        icon_button("menu", "menu", "Chats and documents")
        + f'<h1 dir="auto">{escape(view.title or "New chat")}</h1>'
        + (line("badge", "Instructions") if view.options.instructions.strip() else "")
        + (icon_button("export", "download", "Export this chat") if view.turns else "")
        + icon_button("options", "options", "Instructions and sampling")
    )
    if view.collection or len(view.documents) > _MAX_LISTED:
        rows = _render_many(view)
    else:
        # Before the first question, the overview shows the newest document's warning.
        told = None if view.turns else next(reversed(view.documents), None)
        rows = "".join(
            _render_document(it, can_share, it.id != told) for it in view.documents.values()
        )
    below = ""
    if rows:
        # A summary reads the sections itself, and says how far it is.
        is_quiet = not view.documents or (view.live and view.live.can_pause)
        reading = "" if is_quiet else _render_prefill(view.prefill)
        below = f'<div class="document"><div class="rows">{rows}</div>{reading}</div>'
    elif any(turn.answer.evidence for turn in view.turns):
        below = line("doubt gone", _DOCUMENT_GONE)
    return f'<div class="bar">{bar}</div>{below}'


def _render_many(view: ChatView) -> str:
    name, count = "Documents", counted(len(view.documents), "file")
    if collection := view.collection:
        name = f'<a href="library/{collection.id}">{escape(collection.name)}</a>'
        if len(view.documents) < collection.num_files:
            count = f"{len(view.documents):,} of {counted(collection.num_files, 'file')}"
    choose = button("choose-files", "Choose files", "small")
    row = f'{icon("folder")}<div class="name">{name}</div>{line("count", count)}{choose}'
    return f'<div class="row">{row}</div>'


def _render_document(document: ListedDocument, can_share: bool, warns: bool) -> str:
    row = icon("file") + link(Passage(document.id, 0, 0), "name", escape(document.name))
    if can_share and document.is_shared:
        row += line("badge", "Shared")
    elif can_share and document.is_own:
        row += button(
            "share", "Share", "small", "Share with the room", id=document.id, name=document.name
        )
    row += icon_button("detach", "close", f"Take {document.name} out of this chat", id=document.id)
    return f'<div class="row">{row}</div>' + (
        line("doubt", document.warning) if document.warning and warns else ""
    )


def _render_prefill(prefill: Prefill | None) -> str:
    if not (prefill and (prefill.parts or prefill.is_busy)):
        return _offer("What is not cached is read when a question needs it.", "read", "Read now")
    is_busy, state = prefill.is_busy, prefill.state
    done, total = state.num_done_tokens, state.num_tokens
    amount = (
        f"{state.num_prefilled_sections} of {state.num_sections} sections"
        if state.num_sections > 1
        else f"{done:,} of {total:,} tokens"
    )
    if is_busy:
        bar = f'<progress aria-label="Reading" value="{done}" max="{total}"></progress>'
        return _offer(f"Reading: {amount}. You can ask already.", "pause", "Pause") + bar
    if state.num_prefilled_sections == state.num_sections:
        how = "found in the cache" if state.was_cached else "read once"
        return line("status", f"Ready: {total:,} tokens, {how}.")
    rest = "The rest is read when a question needs it."
    status = f"{state.error} Read so far: {amount}. {rest}"
    # A prefill that ended by itself has filled its share of the cache, and would go no further.
    was_cut_short = state.num_prefilled_sections < len(prefill.parts)
    return _offer(status, "read", "Go on") if was_cut_short else line("status", status)


def _offer(status: str, action: str, text: str) -> str:
    return f'<div class="row">{line("status", status)}{button(action, text, "small")}</div>'
