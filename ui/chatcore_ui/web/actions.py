"""What the page's controls do. Each acts on a chat, and then follows it until it is at rest."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from pathlib import Path

import gradio as gr

from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.chat.chat import Chat
from chatcore.documents.document import read_document
from chatcore.engine.request import Sampling
from chatcore.errors import ChatcoreError
from chatcore_ui.web.render import render_messages, render_notice, render_reading

MAX_ANSWER_TOKENS = 2048
# Gradio processes the whole history at each update, on the cores that the engine uses.
_UPDATE_SECONDS = 0.08

Updates = AsyncIterator[dict[gr.Component, object]]


class Actions:
    def __init__(self, assistant: Assistant, parts: dict[str, gr.Component]) -> None:
        self._assistant = assistant
        self._parts = parts
        self._chats: dict[str, Chat] = {}

    async def open(self, chat_id: str) -> Updates:
        async for update in self._follow(self._chat(chat_id)):
            yield update

    async def ask(self, chat_id: str, question: str) -> Updates:
        def act(chat: Chat) -> None:
            sampling = Sampling(temperature=0.2, top_p=0.9)
            chat.ask(question, AnswerOptions(MAX_ANSWER_TOKENS, sampling))

        async for update in self._act(chat_id, act, question=""):
            yield update

    async def upload(self, chat_id: str, path: str) -> Updates:
        yield self._update(upload=None, notice="")
        async for update in self._act(chat_id, lambda chat: chat.attach(read_document(Path(path)))):
            yield update

    async def use_sample(self, chat_id: str) -> Updates:
        async for update in self.upload(chat_id, str(files("chatcore_ui.web") / "sample.md")):
            yield update

    async def clear(self, chat_id: str) -> Updates:
        async for update in self._act(chat_id, Chat.clear):
            yield update

    async def stop(self, chat_id: str) -> None:
        self._chat(chat_id).stop()

    async def _act(
        self, chat_id: str, act: Callable[[Chat], None], **on_success: object
    ) -> Updates:
        chat = self._chat(chat_id)
        try:
            await asyncio.to_thread(act, chat)
        except ChatcoreError as error:
            yield self._update(notice=render_notice(str(error)))
            return
        async for update in self._follow(chat, notice="", **on_success):
            yield update

    async def _follow(self, chat: Chat, **at_first: object) -> Updates:
        shown: dict[str, object] = {}
        while True:
            is_busy = chat.is_busy
            view: dict[str, object] = {
                "messages": render_messages(chat),
                "document": render_reading(chat.reading),
                "stop": gr.update(interactive=is_busy),
            }
            if view != shown:
                # Whole views, since Gradio sends only the difference from the last one. It takes
                # apart the dictionaries that it is given, so it gets a copy.
                yield self._update(**copy.deepcopy(view), **at_first)
                shown, at_first = view, {}
            if not is_busy:
                return
            await asyncio.sleep(_UPDATE_SECONDS)

    def _update(self, **values: object) -> dict[gr.Component, object]:
        return {self._parts[name]: value for name, value in values.items()}

    def _chat(self, chat_id: str) -> Chat:
        return self._chats.setdefault(chat_id, Chat(self._assistant))
