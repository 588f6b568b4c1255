"""Keeps a tab's view of its chat up to date, until the chat is at rest."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial

from chatcore.chat.autosave import snapshot
from chatcore.chat.chats import Chats, ChatView
from chatcore_ui.web.elements import notice
from chatcore_ui.web.header import render_header
from chatcore_ui.web.history import page_from, render_history
from chatcore_ui.web.turns import render_ended, render_live

# Each update takes a few milliseconds from the engine, so all tabs together get only so many.
_UPDATES_A_SECOND = 16
_ANSWERING_SECONDS = 0.08
_PREFILLING_SECONDS = 0.4
_LONGEST_SECONDS = 5
_SHARE_FOR_RENDERING = 0.1  # Rendering long Markdown takes longer than sending it.
_HANDOVER_SECONDS = 2
_resting: Counter[bool] = Counter()  # It counts waiting tabs, by whether an answer is live.

Parts = dict[str, str]  # HTML, by the name of its place in the page


@dataclass
class _Follower:
    is_replaced: asyncio.Event = field(default_factory=asyncio.Event)
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)


class Tab:
    """A tab is updated only by the follower of its newest command."""

    def __init__(self) -> None:
        self.chat_id = ""
        self._follower: _Follower | None = None

    async def follow(
        self, chats: Chats, chat_id: str, first_turn: int | None, can_share: bool
    ) -> AsyncIterator[Parts]:
        if chat_id != self.chat_id:
            return
        previous, self._follower = self._follower, (this := _Follower())
        try:
            if previous:
                # Its last update must not arrive after ours. One whose client left never ends.
                previous.is_replaced.set()
                await _wait(previous.has_ended, _HANDOVER_SECONDS)
            # The version is read first, so that it is never newer than the view.
            version = await asyncio.to_thread(chats.version, chat_id)
            view = await asyncio.to_thread(chats.view, chat_id, partial(page_from, first_turn))
            async for parts in _changes(chats, view, version, can_share, this.is_replaced):
                yield parts
        finally:
            this.has_ended.set()


async def _changes(
    chats: Chats, view: ChatView, version: str, can_share: bool, is_replaced: asyncio.Event
) -> AsyncIterator[Parts]:
    live, autosaver, shown = view.live, chats.autosaver, Parts()
    # Rendering may load the documents that answers cite, so it stays off the event loop.
    history = await asyncio.to_thread(render_history, chats, view)
    while not is_replaced.is_set():
        started = time.perf_counter()
        is_prefilling = bool(view.prefill and view.prefill.is_busy)
        # An answer is shown as ended only once it is saved, or cannot be.
        is_saved = (
            autosaver.error or not view.turns or view.turns[-1].answer_id not in autosaver.unsaved
        )
        parts = {"header": render_header(view, version, can_share), "history": history, "live": ""}
        if live and live.finish_reason and is_saved:
            last = view.turns[-1]._replace(answer=snapshot(live))
            history += await asyncio.to_thread(render_ended, chats.library, view, last)
            parts["history"] = history
            if autosaver.error:
                parts["notice"] = notice(autosaver.error)
            live = None
        elif live:
            parts["live"] = render_live(view, live)
        rendering_seconds = time.perf_counter() - started if live else 0
        if changed := {name: html for name, html in parts.items() if shown.get(name) != html}:
            shown = parts
            yield changed
        if not live and not is_prefilling:
            return
        await _rest(is_replaced, live is not None, rendering_seconds)


async def _rest(is_replaced: asyncio.Event, is_live: bool, rendering_seconds: float) -> None:
    _resting[is_live] += 1
    each = max(1 / _UPDATES_A_SECOND, rendering_seconds / _SHARE_FOR_RENDERING)
    least = _ANSWERING_SECONDS if is_live else _PREFILLING_SECONDS
    try:
        await _wait(is_replaced, min(max(least, each * _resting[is_live]), _LONGEST_SECONDS))
    finally:
        _resting[is_live] -= 1


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
