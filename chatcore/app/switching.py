"""Changes a running app's model. The old one serves until the new one has loaded."""

from __future__ import annotations

import gc
import logging
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

from chatcore.app.app import App
from chatcore.engine.heap import trim_heap
from chatcore.errors import ChatcoreError, ModelError, RequestError
from chatcore.llm import catalog
from chatcore.llm.inventory import ListedModel, list_models, weights_for
from chatcore.llm.llm import LLM
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.settings import Settings, Weights

_POLL_SECONDS = 0.1
_COLLECTION_PAUSE_SECONDS = (2, 8, 60)
# While one thread collects, gc.collect() does nothing in another.
_collecting = threading.Lock()
_log = logging.getLogger(__name__)


class Switch(NamedTuple):
    model: str
    stage: str
    share: float | None = None  # So much of the stage is done.


class Switcher:
    """Any thread may use it. One switch runs at a time, on a thread of its own."""

    def __init__(self, app: App, settings: Settings) -> None:
        """`settings` are those that the user gave, before any model was chosen."""
        self.running: Switch | None = None
        self.last_asked = ""
        self._news = ""
        self._app = app
        self._settings = settings
        self._lock = threading.Lock()
        self._cancelled = threading.Event()
        # A model comes back in the format that it had, or its cached KV would be of no use.
        self._formats = catalog.served(settings) | {app.llm.model_name: _format_of(app.llm)}

    @property
    def current(self) -> str:
        return self._app.llm.model_name

    def models(self) -> list[ListedModel]:
        return list_models(self._settings, self._formats)

    def earlier(self) -> list[str]:
        """List the models that have served before, which may be folders or files."""
        return list(self._formats)

    def start(self, model: str) -> None:
        if self._settings.replicas or self._settings.ray:
            raise RequestError("With replicas, restart Chatcore with --model to change the model.")
        if not (model := model.strip()):
            raise RequestError("Give a model's name.")
        if (path := Path(model).expanduser()).exists():
            model = str(path.absolute())  # A later start may have another working folder.
        with self._lock:
            if self.running:
                raise RequestError(f"A change to {self.running.model} is under way.")
            self.running, self.last_asked, self._news = Switch(model, "Looking for it"), model, ""
            self._cancelled.clear()
        threading.Thread(target=self._run, args=[model], name="switch", daemon=True).start()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        self._cancelled.set()

    def take_news(self) -> str:
        """Say why the last switch did not happen, once."""
        news, self._news = self._news, ""
        return news

    def _run(self, model: str) -> None:
        try:
            self._switch(model)
        except Exception as error:  # Whatever fails, the old model must go on.
            self._news = str(error)
            is_fault = not isinstance(error, ChatcoreError)
            _log.warning("The model was not changed to %s: %s", model, error, exc_info=is_fault)
        else:
            _log.warning("The model is now %s.", model)
        _collect_garbage()
        self.running = None
        # A request or the embedder may have held the last model just then, and it is frozen again.
        for seconds in _COLLECTION_PAUSE_SECONDS:
            time.sleep(seconds)
            if self._app.is_closed:
                break
            _collect_garbage()

    def _switch(self, model: str) -> None:
        def report(stage: str, share: float | None = None) -> None:
            if self._cancelled.is_set():
                raise ModelError("The change was cancelled.")
            is_done = share is not None and share >= 1
            self.running = Switch(model, "Loading") if is_done else Switch(model, stage, share)

        def wait() -> None:
            report("Waiting for the running answers to end")
            self._cancelled.wait(_POLL_SECONDS)

        settings = replace(self._settings, model=model)
        files = ModelFiles(settings, report)
        known = settings.weights or self._formats.get(model)
        weights = known or weights_for(settings, model, files.folder)
        report("Loading")
        llm = LLM(replace(settings, weights=weights), files)
        try:
            report("Changing over")
            self._app.change_model(llm, wait)
        finally:
            if self._app.llm is not llm:
                llm.close()
        earlier = {name: each for name, each in self._formats.items() if name != model}
        self._formats = earlier | {model: _format_of(llm)}
        catalog.remember_served(settings, self._formats)


def _collect_garbage() -> None:
    """Free the old engine. It is a reference cycle, which gc.freeze() may have hidden."""
    with _collecting:
        was_frozen = gc.get_freeze_count()
        gc.unfreeze()
        gc.collect()
        if was_frozen:
            gc.freeze()
    trim_heap()


def _format_of(llm: LLM) -> Weights | None:
    """Return the --weights value of the model's format, or None if there is none, as for GGUF."""
    return next((each for each in get_args(Weights) if each == llm.backend.weights.name), None)
