"""Opens the data folder and loads the model, for the commands that need both."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from chatcore.accounts.limits import Limits
from chatcore.app.startup import open_app
from chatcore.settings import Settings
from chatcore_ui.cli.console import TERMINAL
from chatcore_ui.cli.transformers_import import without_activations

if TYPE_CHECKING:
    from chatcore.app.app import App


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
) -> Iterator[App]:
    exit_on_signals(status_if_terminated)
    with ExitStack() as stack:
        with importing(), without_activations():
            app = stack.enter_context(open_app(settings, TERMINAL, limits))
        yield app
