"""What the page's controls do. Each acts, and then follows the tab's chat until it is at rest."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from html import escape
from importlib.resources import files
from pathlib import Path
from types import MappingProxyType

import gradio as gr

from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.chats import Chats
from chatcore.documents.document import read_document
from chatcore.engine.request import Sampling
from chatcore.errors import ChatcoreError, PasswordError
from chatcore_ui.web.render import render_documents, render_messages, render_notice
from chatcore_ui.web.sidebar import render_sidebar
from chatcore_ui.web.sources import parse_target, render_mentions, render_pane
from chatcore_ui.web.uploads import Uploads

MAX_ANSWER_TOKENS = 2048
# Gradio processes the whole history at each update, on the cores that the engine uses.
_UPDATE_SECONDS = 0.08
_READING_UPDATE_SECONDS = 0.3
_TYPING_SECONDS = 2
_HANDOVER_SECONDS = 2

Update = dict[gr.Component, object]
Updates = AsyncIterator[Update]


async def _ended(uploads: Sequence[Future[None]]) -> None:
    """Not on one of the event loop's few threads, which slow files would use up."""
    waits = (asyncio.shield(asyncio.wrap_future(upload)) for upload in uploads)
    await asyncio.gather(*waits, return_exceptions=True)


class Actions:
    def __init__(self, chats: Chats, parts: dict[str, gr.Component]) -> None:
        self._chats = chats
        self._parts = parts
        self._open_chats: dict[str | None, str] = {}  # By tab
        # Only a tab's newest follower may update it. Each sets its event when it has ended.
        self._followers: dict[str | None, asyncio.Event] = {}
        self._uploads = Uploads(chats)

    async def open(self, chat_id: str, tab: gr.Request) -> Updates:
        self._open_chats[tab.session_hash] = chat_id
        async for update in self._act(chat_id, tab, lambda: self._chats.bring_back(chat_id)):
            yield update

    async def refresh(self, chat_id: str, tab: gr.Request) -> Updates:
        """Another tab may have changed the chat."""
        with contextlib.suppress(ChatcoreError):
            async for update in self._follow(chat_id, tab.session_hash):
                yield update
        yield self._no_change()

    async def ask(self, chat_id: str, question: str, tab: gr.Request) -> Updates:
        uploads = self._uploads.running(chat_id)
        await _ended(uploads)

        def act() -> None:
            for upload in uploads:
                upload.result()  # If it is refused, so is the question that was meant for it.
            sampling = Sampling(temperature=0.2, top_p=0.9)
            self._chats.ask(chat_id, question, AnswerOptions(MAX_ANSWER_TOKENS, sampling))

        async for update in self._act(chat_id, tab, act, {"question": ""}):
            yield update

    async def upload(self, chat_id: str, path: str, tab: gr.Request) -> Updates:
        upload = self._uploads.start(chat_id, Path(path))
        yield self._update(upload=None, notice='<div class="status">Opening the file…</div>')
        await _ended([upload])
        async for update in self._act(chat_id, tab, upload.result):
            yield update

    async def unlock(self, chat_id: str, password: str, tab: gr.Request) -> Updates:
        async for update in self._act(
            chat_id, tab, lambda: self._uploads.unlock(chat_id, password)
        ):
            yield update

    async def detach(self, chat_id: str, event: gr.EventData, tab: gr.Request) -> Updates:
        document_id = str(event.document_id)
        async for update in self._act(
            chat_id, tab, lambda: self._chats.detach(chat_id, document_id)
        ):
            yield update

    async def use_sample(self, chat_id: str, tab: gr.Request) -> Updates:
        def act() -> None:
            sample = read_document(Path(str(files("chatcore_ui.web") / "sample.md")))
            self._chats.attach(chat_id, self._chats.library.add(sample))

        async for update in self._act(chat_id, tab, act):
            yield update

    async def choose(self, chat_id: str, event: gr.EventData, tab: gr.Request) -> Updates:
        """A button in the sidebar; see sidebar.js."""
        target, shown = str(event.target_id), {}

        def act() -> None:
            match event.action:
                case "open":
                    shown["chat_id"] = target
                case "open-document":
                    shown["chat_id"] = self._chats.start_about(target)
                case "rename":
                    self._chats.rename(target, str(event.title))
                case "delete":
                    self._chats.delete(target)
                case "delete-document":
                    self._chats.library.delete(target)

        async for update in self._act(chat_id, tab, act, shown):
            yield update

    def stop(self, chat_id: str) -> None:
        with contextlib.suppress(ChatcoreError):
            self._chats.stop(chat_id)

    async def notice_typing(self, chat_id: str) -> None:
        with contextlib.suppress(ChatcoreError):
            await asyncio.to_thread(self._chats.bring_back, chat_id)
        await asyncio.sleep(_TYPING_SECONDS)  # Until this returns, further keys send nothing.

    def list(self, chat_id: str, words: str) -> tuple[str, str]:
        """The sidebar, and the open chat's version."""
        try:
            version = self._chats.version(chat_id) if chat_id else ""
            return render_sidebar(self._chats.search(words), chat_id, words), version
        except ChatcoreError as error:
            return render_notice(str(error)), ""

    def show_passage(self, event: gr.EventData) -> tuple[str, str]:
        """The pane, and the document that is in it; see sources.js."""
        if not event.passage:
            return "", ""
        try:
            passage = parse_target(str(event.passage))
            return render_pane(self._chats.library, passage), passage.document_id
        except ChatcoreError as error:
            gr.Warning(escape(str(error)))
            return "", ""

    def find(self, document_id: str, words: str) -> str:
        try:
            return render_mentions(document_id, self._chats.library.get(document_id), words)
        except ChatcoreError:  # The pane is closed, or its document deleted.
            return ""

    async def _act(
        self,
        chat_id: str,
        tab: gr.Request,
        act: Callable[[], None],
        shown: Mapping[str, str] = MappingProxyType({}),
    ) -> Updates:
        """`shown` is what the page gets if `act` succeeds."""
        try:
            await asyncio.to_thread(act)
            no_password = gr.update(value="", visible=False)
            yield self._update(notice="", password=no_password, changes=uuid.uuid4().hex, **shown)
            if "chat_id" not in shown:
                async for update in self._follow(chat_id, tab.session_hash):
                    yield update
        except PasswordError as error:
            yield self._update(
                notice=render_notice(str(error)), password=gr.update(value="", visible=True)
            )
        except ChatcoreError as error:
            yield self._update(notice=render_notice(str(error)))
        yield self._no_change()

    async def _follow(self, chat_id: str, tab: str | None) -> Updates:
        if not chat_id or self._open_chats.setdefault(tab, chat_id) != chat_id:
            return
        previous = self._followers.get(tab)
        self._followers[tab] = this = asyncio.Event()
        try:
            if previous:
                # Its last update must not arrive after ours. One whose client left never ends.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(previous.wait(), _HANDOVER_SECONDS)
            async for update in self._views(
                chat_id, lambda: self._followers[tab] is this and self._open_chats[tab] == chat_id
            ):
                yield update
        finally:
            this.set()

    async def _views(self, chat_id: str, is_wanted: Callable[[], bool]) -> Updates:
        view = await asyncio.to_thread(self._chats.view, chat_id)
        ended: dict[int, str] = {}
        # Off the event loop, since the first time may load the documents that answers cite.
        await asyncio.to_thread(render_messages, self._chats.library, view, True, ended)
        shown = None
        while is_wanted():
            is_answering = bool(view.live and not view.live.finish_reason)
            is_busy = is_answering or bool(view.reading and view.reading.is_busy)
            # An answer is shown as ended only once it is saved, or cannot be.
            is_saving = (
                view.live in self._chats.saver.unsaved.copy().values()
                and not self._chats.saver.error
            )
            state = (
                render_messages(self._chats.library, view, is_saving, ended),
                render_documents(view),
                is_busy,
            )
            if state != shown:
                # All three each time, since Gradio sends only the difference from the last update.
                messages, document, _ = shown = state
                yield self._update(
                    messages=messages, document=document, stop=gr.update(interactive=is_busy)
                )
            if not is_busy and not is_saving:
                if view.live and self._chats.saver.error:
                    yield self._update(notice=render_notice(self._chats.saver.error))
                return
            await asyncio.sleep(
                _UPDATE_SECONDS if is_answering or is_saving else _READING_UPDATE_SECONDS
            )

    def _no_change(self) -> Update:
        """Gradio sends a generator's last update again at its end, when it may be out of date."""
        return self._update(notice=gr.skip())

    def _update(self, **values: object) -> Update:
        return {self._parts[name]: value for name, value in values.items()}
