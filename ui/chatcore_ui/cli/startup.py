"""Opens the data folder and loads the model, for the commands that need both."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from chatcore.chat.limits import Limits
from chatcore.settings import Settings
from chatcore_ui.cli.choosing import with_model
from chatcore_ui.cli.console import console, warn

if TYPE_CHECKING:
    from chatcore.chat.room import Room


@contextmanager
def importing() -> Iterator[None]:
    """Modules are no garbage. Scanning them slows the start, and later holds the engine's GIL."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or extension modules report leaks.


def exit_on_signals(status: int) -> None:
    """Make SIGTERM and SIGHUP end in a clean stop, as Ctrl-C does."""
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: sys.exit(status))


@contextmanager
def running(
    settings: Settings, status_if_terminated: int, limits: Limits | None = None
) -> Iterator[Room]:
    from chatcore.store.store import Store

    exit_on_signals(status_if_terminated)
    with closing(Store(settings.data_dir)) as store:
        warn(store.strays().warning(store.folder))
        settings = with_model(settings)
        console.print(f"Loading {settings.model}")
        from chatcore.loading.model_files import ModelFiles

        model = ModelFiles(settings)
        with importing():
            from chatcore.chat.assistant import Assistant
            from chatcore.chat.room import Room

            assistant = Assistant(settings, model)
        with closing(Room(assistant, store, limits)) as room:
            warn(assistant.warning)
            yield room
