"""Pushes a tab's chat and lists to it as they change. A tab at rest costs no query."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from chatcore.app.app import App
from chatcore.chat.autosave import snapshot
from chatcore.chat.chats import ChatView, Listing, Skipped
from chatcore.errors import ChatcoreError, EngineError, NotFoundError
from chatcore.store.accounts import Account
from chatcore.store.changes import EVERYONE
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.elements import notice
from chatcore_ui.web.header import render_header
from chatcore_ui.web.history import History, page_from
from chatcore_ui.web.response_headers import STREAM
from chatcore_ui.web.sidebar import render_sidebar
from chatcore_ui.web.turns import render_live

# Each update takes time from the engine, so all tabs together get only so many.
_UPDATES_A_SECOND = 20
_ANSWERING_SECONDS = 0.08
_PREFILLING_SECONDS = 0.4
_LONGEST_SECONDS = 5
_SHARE_FOR_RENDERING = 0.1  # Rendering long Markdown takes longer than sending it.
# Another process, such as a command, cannot tell us of its changes. This also keeps proxies awake.
_LOOK_SECONDS = 30
# Waiting tabs are counted by state: True while answering, False while prefilling, None at rest.
_waiting: Counter[bool | None] = Counter()

Parts = dict[str, Any]  # What the page's script shows, by its place in the page
_Skip = Annotated[int, Field(ge=0, le=10**9)]


class Shown(BaseModel):
    """What a tab is looking at. It opens a new stream when that changes."""

    chat: str = ""
    first: _Skip | None = None  # The page of turns begins here, or else is the last.
    words: str = ""
    skip_chats: _Skip = 0
    skip_documents: _Skip = 0
    skip_shared: _Skip = 0
    pane: str = ""  # This document is open beside the chat.


def event_routes(app: App) -> APIRouter:
    router = APIRouter()

    @router.get("/page/events")
    async def events(
        request: Request, chats: OwnChats, shown: Annotated[Shown, Query()]
    ) -> Response:
        tab = Tab(app, chats.owner_id, request.scope["identify"], shown)
        lines = (f"data: {json.dumps(parts)}\n\n" async for parts in tab.follow())
        return StreamingResponse(lines, media_type="text/event-stream", headers=STREAM)

    return router


class Tab:
    def __init__(
        self, app: App, owner_id: str, identify: Callable[[], Account | None] | None, shown: Shown
    ) -> None:
        """`identify` checks the sign-in again, where there are accounts."""
        self._app = app
        self._owner_id = owner_id
        self._identify = identify
        self._shown = shown
        self._history = History()
        self._view: ChatView | None = None
        self._listings: dict[int, Listing] = {}  # It has the last, by the library's version.
        self._sent: Parts = {}
        self._is_busy = False

    async def follow(self) -> AsyncIterator[Parts]:
        loop, has_changed, concerned = asyncio.get_running_loop(), asyncio.Event(), {EVERYONE}

        def listen(owner_id: str) -> None:
            concerned.add(owner_id)
            with contextlib.suppress(RuntimeError):  # The loop closes first at shutdown.
                loop.call_soon_threadsafe(has_changed.set)

        with self._app.store.changes.listening(self._owner_id, listen):
            while True:
                has_changed.clear()
                is_for_all, is_last = EVERYONE in concerned, self._app.is_closed
                concerned.discard(EVERYONE)
                parts, seconds = await run_in_threadpool(_timed, partial(self.load, is_for_all))
                yield self._news(parts)
                if is_last or "signed_out" in parts:
                    return
                # A flood of changes, as from a folder's upload, must not keep a core busy.
                await asyncio.sleep(min(seconds / _SHARE_FOR_RENDERING, _LONGEST_SECONDS))
                look_at, seconds = time.monotonic() + _LOOK_SECONDS, 0
                while not await self._rest(has_changed, seconds) and time.monotonic() < look_at:
                    parts, seconds = _timed(self._moving_parts)
                    if news := self._news(parts):
                        yield news
                if not has_changed.is_set():
                    concerned.add(EVERYONE)

    def load(self, is_for_all: bool = True) -> Parts:
        """Read all that the tab shows. A change `is_for_all` if it may have withdrawn a document."""
        account, shown, self._view = self._identify and self._identify(), self._shown, None
        if self._identify and not account:
            return {"signed_out": True}
        chats, parts = self._app.chats(self._owner_id), Parts(notice="")
        skipped = Skipped(shown.skip_chats, shown.skip_documents, shown.skip_shared)
        try:
            version = self._app.store.changes.library_version
            known = None if is_for_all else self._listings.get(version)
            self._listings = {version: (listing := chats.search(shown.words, skipped, known))}
            parts["sidebar"] = render_sidebar(
                listing, skipped, shown.chat, shown.words, account, chats.llm
            )
            if shown.pane and not chats.library.describe([shown.pane]):
                parts["withdrawn"] = shown.pane
            view = chats.view(shown.chat, partial(page_from, shown.first))
            # An answer is shown as ended only once it is saved, or cannot be.
            if view.live and view.live.finish_reason and chats.autosaver.error:
                view.turns[-1] = view.turns[-1]._replace(answer=snapshot(view.live))
                view, parts["notice"] = view._replace(live=None), notice(chats.autosaver.error)
            parts["history"] = self._history.render(chats, view, afresh=is_for_all)
            self._view = view
        except ChatcoreError as error:
            # A document may have been deleted just now, and then another change follows.
            is_gone = isinstance(error, NotFoundError) and not chats.titles([shown.chat])
            parts |= {"gone": True} if is_gone else {"notice": notice(str(error))}
        return parts | self._moving_parts()

    def _moving_parts(self) -> Parts:
        view = self._view
        # This is read first, so that the state that is shown last is the final one.
        self._is_busy = bool(view and (view.live or (view.prefill and view.prefill.is_busy)))
        if not view:
            return {}
        try:
            return {
                "header": render_header(view, can_share=self._identify is not None),
                "live": render_live(view, view.live) if view.live else "",
            }
        except EngineError:
            # Progress is asked of the engine, which a change of model may have closed just now.
            return {}

    def _news(self, parts: Parts) -> Parts:
        """Leave out what the tab has. A turn that it has is sent as its place in the last history."""
        news = {name: value for name, value in parts.items() if self._sent.get(name) != value}
        places = {html: place for place, html in enumerate(self._sent.get("history", ()))}
        self._sent |= news
        if "history" in news:
            news["history"] = [places.get(html, html) for html in news["history"]]
        return news

    async def _rest(self, has_changed: asyncio.Event, rendering_seconds: float) -> bool:
        """Wait until the next update is due. Return whether the store has changed."""
        is_live = bool(self._view and self._view.live) if self._is_busy else None
        _waiting[is_live] += 1
        each = max(1 / _UPDATES_A_SECOND, rendering_seconds / _SHARE_FOR_RENDERING)
        least = _ANSWERING_SECONDS if is_live else _PREFILLING_SECONDS
        pace = min(max(least, each * _waiting[is_live]), _LONGEST_SECONDS)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pace if self._is_busy else _LOOK_SECONDS):
                    await has_changed.wait()
        finally:
            _waiting[is_live] -= 1
        return has_changed.is_set()


def _timed(render: Callable[[], Parts]) -> tuple[Parts, float]:
    """Count the processor's time, since waiting for a lock costs the engine nothing."""
    started = time.thread_time()
    return render(), time.thread_time() - started
