"""The Python API: what the commands do, in a program."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from chatcore.chat.assistant import Assistant
from chatcore.chat.chats import Chats
from chatcore.chat.options import ChatOptions
from chatcore.chat.room import Room
from chatcore.documents.document import read_document
from chatcore.errors import EngineError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.extract import Extract, schema_of_fields
from chatcore.jobs.questions import Questions
from chatcore.jobs.sources import Item
from chatcore.jobs.task import ERROR, Task, results_of
from chatcore.loading import hardware, model_choice
from chatcore.machine import default_data_dir
from chatcore.settings import DEFAULT_MAX_TOKENS, Settings, Weights
from chatcore.store.store import Store
from chatcore.text import split_list

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    warning: str
    _id: str


class Chat:
    """It is stored, and shown in the page like any other."""

    def __init__(self, chats: Chats, chat_id: str) -> None:
        self._chats = chats
        self._id = chat_id

    def send(self, text: str) -> str:
        reply = self._chats.ask(self._id, text, can_wait=True)
        try:
            reply.wait()
        finally:
            reply.cancel()  # After Ctrl-C
        if reply.finish_reason not in ("stop", "length"):
            raise EngineError(reply.error or "The answer was cut off.")
        return reply.text


class Chatcore:
    """A loaded model and its data folder. Any thread may use it."""

    def __init__(
        self,
        model: PathLike | None = None,
        *,
        data_dir: PathLike | None = None,
        weights: Weights | None = None,
    ) -> None:
        if weights not in (None, *get_args(Weights)):
            raise RequestError(f"weights must be one of {', '.join(get_args(Weights))}.")
        folder = Path(data_dir or os.environ.get("CHATCORE_DATA_DIR") or default_data_dir())
        name = os.fspath(model or os.environ.get("CHATCORE_MODEL", ""))
        settings = Settings(folder.expanduser().absolute(), name, weights)
        with ExitStack() as stack:
            store = stack.enter_context(closing(Store(settings.data_dir)))
            assistant = Assistant(settings if name else _with_chosen_model(settings))
            self._chats = Chats(stack.enter_context(closing(Room(assistant, store))))
            self._stack = stack.pop_all()
        atexit.register(self.close)

    def read(self, path: PathLike, *, password: str = "") -> Document:
        """It starts reading, and returns at once."""
        document = read_document(Path(path), password)
        document_id = self._chats.library.add(document)
        self._chats.library.read([document_id])
        return Document(document.name, document.text, document.warning, document_id)

    def ask(
        self, document: Document, question: str, *, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> dict[str, Any]:
        (result,) = self.ask_all(document, [question], max_tokens=max_tokens)
        if ERROR in result:
            raise RequestError(result[ERROR])
        return result

    def ask_all(
        self, document: Document, questions: Iterable[str], *, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> list[dict[str, Any]]:
        return self._run(Questions([document._id], _checked(max_tokens)), questions)

    def chat(self, *documents: Document, instructions: str = "") -> Chat:
        options, chat_id = ChatOptions(instructions), self._chats.create()
        self._chats.set_options(chat_id, options)
        for document in documents:
            self._chats.attach(chat_id, document._id)
        return Chat(self._chats, chat_id)

    def classify(
        self,
        texts: Iterable[str],
        labels: Iterable[str] = (),
        *,
        examples: Iterable[tuple[str, str]] = (),
        instructions: str = "",
    ) -> list[dict[str, Any]]:
        return self._run(Classify(_listed(labels), list(examples), instructions), texts)

    def extract(
        self,
        texts: Iterable[str],
        fields: Iterable[str] | dict[str, Any],
        *,
        instructions: str = "",
        max_tokens: int = DEFAULT_MAX_TOKENS,
    ) -> list[dict[str, Any]]:
        """`fields` are entries such as `weight:number`, or a JSON schema."""
        schema = fields if isinstance(fields, dict) else schema_of_fields(_listed(fields))
        return self._run(Extract(schema, instructions, _checked(max_tokens)), texts)

    def close(self) -> None:
        """It writes out the cache, as the program's end does too."""
        atexit.unregister(self.close)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, task: Task, texts: Iterable[str]) -> list[dict[str, Any]]:
        if isinstance(texts, str):
            raise RequestError("Give a list of texts, not one text.")
        items = (Item({}, partial(str, "" if text is None else text)) for text in texts)
        with closing(results_of(task, Calls(self._chats), items)) as results:
            return [result for _, result in results]


def _with_chosen_model(settings: Settings) -> Settings:
    choice = model_choice.remembered(settings)
    if not choice:
        choice = model_choice.best_for(hardware.measure_capacity(settings), settings.weights, 1)
        model_choice.remember(settings, choice)
    return replace(settings, model=choice.model, weights=choice.weights)


def _listed(entries: Iterable[str]) -> list[str]:
    return split_list(entries) if isinstance(entries, str) else list(entries)


def _checked(max_tokens: int) -> int:
    if max_tokens < 1:
        raise RequestError("max_tokens must be at least 1.")
    return max_tokens
