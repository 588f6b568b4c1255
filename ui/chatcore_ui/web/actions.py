"""What the page asks for through Gradio's queue. Whose chats it reaches, the gate has decided."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import astuple
from html import escape
from weakref import WeakValueDictionary

import gradio as gr
from starlette.types import Scope

from chatcore.chat.chats import Chats, no_turns
from chatcore.chat.options import ChatOptions
from chatcore.errors import ChatcoreError, RequestError
from chatcore.store.turns import NO_SUCH_ANSWER
from chatcore_ui.web.elements import notice
from chatcore_ui.web.following import Parts, Tab
from chatcore_ui.web.sources import parse_target, render_mentions, render_pane

# An event follows its answer even if no stream is ever opened, and Gradio's places are everybody's.
_MAX_FOLLOWING_TABS = 32


class Commands:
    """Each command acts on the tab's chat, and then streams the chat into the page."""

    def __init__(self) -> None:
        self._tabs: WeakValueDictionary[str | None, Tab] = WeakValueDictionary()

    async def run(self, event: gr.EventData, request: gr.Request) -> AsyncIterator[Parts]:
        action, chat_id, text, target, first_turn, number = (
            str(getattr(event, name, ""))
            for name in ("action", "chat_id", "text", "id", "first", "number")
        )
        tab, chats = self._tabs.setdefault(request.session_hash, Tab()), _chats(request)
        tab.chat_id = chat_id
        first = {} if action == "refresh" else {"notice": ""}
        echo = f"<i>{_number(number) or 0}</i>"
        try:
            await asyncio.to_thread(_act, chats, action, chat_id, text, target)
            if action == "ask":
                yield {"saved": echo}
        except ChatcoreError as error:
            first = {"notice": notice(str(error))}
        yield {"echo": echo}  # The echo tells the tab that it has a stream.
        if self._count_tabs(chats.owner_id) > _MAX_FOLLOWING_TABS:
            yield {"notice": notice("Too many of your tabs are busy. Close one first.")}
            return
        can_share = _scope(request)["account"] is not None
        try:
            async for parts in tab.follow(chats, chat_id, _number(first_turn), can_share):
                yield first | parts
                first = {}
        except ChatcoreError as error:
            first = {"notice": notice(str(error)), "history": "", "live": ""}
        if first:
            yield first
        # Gradio repeats the last update at the end, when it may be stale, so that one is empty.
        yield {}

    def _count_tabs(self, owner_id: str) -> int:
        """Count the user's busy tabs. QueueGuard starts each tab's name with its owner's id."""
        return sum(str(name).startswith(f"{owner_id}-") for name in self._tabs)


def show_passage(event: gr.EventData, request: gr.Request) -> tuple[str, str]:
    """Return the pane's HTML, and the id of the document in it."""
    if not (target := str(getattr(event, "passage", ""))):
        return "", ""
    try:
        passage = parse_target(target)
        return render_pane(_chats(request).library, passage), passage.document_id
    except ChatcoreError as error:
        gr.Warning(escape(str(error)))
        return "", ""


def show_mentions(document_id: str, words: str, request: gr.Request) -> str:
    try:
        return render_mentions(document_id, _chats(request).library.get(document_id), words)
    except ChatcoreError:  # The pane is closed, or its document deleted.
        return ""


def load_options(event: gr.EventData, request: gr.Request) -> tuple[object, ...]:
    chat_id = str(getattr(event, "chat_id", ""))
    chats = _chats(request)
    try:
        *others, thinks = astuple(chats.view(chat_id, no_turns).options)
    except ChatcoreError as error:
        raise _shown(error) from error
    return chat_id, *others, gr.update(value=thinks, visible=chats.llm.tokenizer.can_think)


def save_options(
    chat_id: str,
    instructions: str,
    temperature: float,
    top_p: float,
    max_tokens: int | None,
    thinks: bool,
    request: gr.Request,
) -> None:
    try:
        options = ChatOptions(instructions or "", temperature, top_p, max_tokens or 0, bool(thinks))
        _chats(request).set_options(chat_id, options)
    except ChatcoreError as error:
        raise _shown(error) from error


def _act(chats: Chats, action: str, chat_id: str, text: str, target: str) -> None:
    match action:
        case "open":
            chats.bring_back(chat_id)
        case "ask" | "suggest":
            chats.ask(chat_id, text)
        case "edit":
            chats.ask(chat_id, text, instead_of=_answer_id(target))
        case "regenerate":
            chats.regenerate(chat_id, _answer_id(target))
        case "branch":
            chats.choose_branch(chat_id, _answer_id(target))
        case "stop":
            chats.stop(chat_id)
        case "read":
            chats.prefill(chat_id)
        case "use":
            chats.attach(chat_id, target)
        case "detach":
            chats.detach(chat_id, target)


def _answer_id(target: str) -> int:
    if answer_id := _number(target):
        return answer_id
    raise RequestError(NO_SUCH_ANSWER)


def _number(text: str) -> int | None:
    """Parse a whole number that the database can hold, or return None."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def _chats(request: gr.Request) -> Chats:
    return _scope(request)["chats"]


def _scope(request: gr.Request) -> Scope:
    assert request.request
    return request.request.scope


def _shown(error: ChatcoreError) -> gr.Error:
    return gr.Error(escape(str(error)), print_exception=False)
