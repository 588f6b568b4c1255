"""The Python API: what the commands do, in a program."""

from __future__ import annotations

import atexit
import logging
import math
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from chatcore import arguments
from chatcore.app.app import App
from chatcore.app.choosing import Notices
from chatcore.app.startup import open_app
from chatcore.chat.chats import Chats
from chatcore.chat.options import ChatOptions
from chatcore.documents.document import read_document
from chatcore.documents.folders import read_folder
from chatcore.errors import EngineError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.extract import Extract, schema_of_fields
from chatcore.jobs.held_back import HeldBack
from chatcore.jobs.questions import Questions
from chatcore.jobs.sources import Item
from chatcore.jobs.task import ERROR, Task, results_of
from chatcore.machine import default_data_dir
from chatcore.settings import DEFAULT_MAX_TOKENS, Settings, Weights

PathLike = str | os.PathLike[str]
_OFF = ("0", "false", "f", "no", "n", "off")  # The commands take these for false too.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    warning: str
    _names: tuple[tuple[str, str], ...]  # Each pairs an id with its name. A folder has several.


class Chat:
    """A conversation. It is stored, and shown in the page like any other."""

    def __init__(self, core: Chatcore, chat_id: str, documents: tuple[Document, ...]) -> None:
        self._documents = documents
        self._core = core
        self._id = chat_id

    def send(self, text: str) -> str:
        answer = self._core._chats(*self._documents).ask(
            self._id, arguments.text("text", text), can_wait=True
        )
        try:
            answer.wait()
        finally:
            answer.cancel()  # After Ctrl-C the engine must not write on.
        if answer.finish_reason not in ("stop", "length"):
            raise EngineError(answer.error or "The answer was cut off.")
        return answer.text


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
        data_dir = data_dir or os.environ.get("CHATCORE_DATA_DIR") or default_data_dir()
        folder = Path(arguments.path("data_dir", data_dir)).expanduser().absolute()
        name = arguments.path("model", model or os.environ.get("CHATCORE_MODEL", ""))
        notices = Notices(_log.info, lambda text: _log.warning(text) if text else None)
        self._stack = ExitStack()
        encoders = os.environ.get("CHATCORE_ENCODERS", "").lower() not in _OFF
        opening = open_app(Settings(folder, name, weights, encoders=encoders), notices)
        self._app: App | None = self._stack.enter_context(opening)
        atexit.register(self.close)

    def read(self, path: PathLike, *, password: str = "") -> Document:
        """Parse and store a file, or all in a folder. The prefill goes on after this has returned."""
        library, password = self._chats().library, arguments.text("password", password or "")
        given = Path(arguments.path("path", path))
        if given.is_dir():
            documents, warnings = read_folder(given, partial(read_document, password=password))
            warnings += (f"{each.name}: {each.warning}" for each in documents if each.warning)
            name, warning = given.resolve().name, " ".join(warnings)
        else:
            documents = [read_document(given, password)]
            name, warning = documents[0].name, documents[0].warning
        names = {library.add(each): each.name for each in documents}
        library.prefill(list(names))
        return Document(
            name, "\n\n".join(each.text for each in documents), warning, tuple(names.items())
        )

    def ask(
        self, document: Document, question: str, *, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> dict[str, Any]:
        questions = [arguments.text("question", question)]
        (result,) = self.ask_all(document, questions, max_tokens=max_tokens)
        if ERROR in result:
            raise RequestError(result[ERROR])
        return result

    def ask_all(
        self, document: Document, questions: Iterable[str], *, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> list[dict[str, Any]]:
        task = Questions(list(_names_of(document)), arguments.token_limit(max_tokens))
        return _run(self._chats(document), task, arguments.rows("questions", questions))

    def chat(self, *documents: Document, instructions: str = "") -> Chat:
        chats = self._chats(*documents)
        options = ChatOptions(arguments.text("instructions", instructions))
        chats.set_options(chat_id := chats.create(), options)
        chats.change_documents(chat_id, list(chats.library.names))
        return Chat(self, chat_id, documents)

    def classify(
        self,
        texts: Iterable[str],
        labels: Iterable[str] = (),
        *,
        examples: Iterable[tuple[str, str]] = (),
        instructions: str = "",
    ) -> list[dict[str, Any]]:
        task = Classify(
            arguments.entries("labels", labels),
            arguments.pairs("examples", examples),
            arguments.text("instructions", instructions),
        )
        return _run(self._chats(), task, arguments.rows("texts", texts))

    def check_labels(
        self,
        examples: Iterable[tuple[str, str]],
        labels: Iterable[str] = (),
        *,
        instructions: str = "",
    ) -> dict[str, Any]:
        """Classify a fifth of the examples by the others, and report the accuracy and the confusions."""
        trial = HeldBack(
            arguments.entries("labels", labels),
            arguments.pairs("examples", examples),
            arguments.text("instructions", instructions),
        )
        return trial.measure(Calls(self._chats().library))

    def extract(
        self,
        texts: Iterable[str],
        fields: Iterable[str] | dict[str, Any],
        *,
        instructions: str = "",
        max_tokens: int = DEFAULT_MAX_TOKENS,
        sources: bool = False,
    ) -> list[dict[str, Any]]:
        """`fields` are entries such as `weight:number`, or a JSON schema."""
        if not isinstance(sources, bool):
            raise arguments.wrong_type("sources", sources, "True or False")
        task = Extract(
            arguments.schema("fields", fields)
            if isinstance(fields, dict)
            else schema_of_fields(arguments.entries("fields", fields)),
            arguments.text("instructions", instructions),
            arguments.token_limit(max_tokens),
            sources,
        )
        return _run(self._chats(), task, arguments.rows("texts", texts))

    def close(self) -> None:
        """Write out the cache, as the program's end does too."""
        atexit.unregister(self.close)
        self._app = None
        self._stack.close()

    def __enter__(self) -> Self:
        self._chats()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _chats(self, *documents: Document) -> Chats:
        """Citations will call these documents by the names under which this program read them."""
        if not (app := self._app):
            raise EngineError(
                "This Chatcore is closed, and its engine has stopped. Make a new one."
            )
        return app.chats(
            names={key: name for each in documents for key, name in _names_of(each).items()}
        )


def _run(chats: Chats, task: Task, texts: Iterable[object]) -> list[dict[str, Any]]:
    def is_missing(text: object) -> bool:
        """pandas gives NaN for an empty cell."""
        return text is None or (isinstance(text, float) and math.isnan(text))

    items = (Item({}, partial(str, "" if is_missing(text) else text)) for text in texts)
    with closing(results_of(task, Calls(chats.library), items)) as results:
        return [result for _, result in results]


def _names_of(document: Document) -> dict[str, str]:
    if not isinstance(document, Document):
        raise arguments.wrong_type("document", document, "a document that read() has returned")
    return dict(document._names)
