"""Opens the data folder and loads the model, for the commands that need both."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from chatcore.settings import Settings
from chatcore_ui.cli.console import console, warn

if TYPE_CHECKING:
    from chatcore.chat.chats import Chats


@contextmanager
def running(settings: Settings, status_if_terminated: int) -> Iterator[Chats]:
    from chatcore.store.store import Store

    # So that these too end in a clean stop, which writes out the cache.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: sys.exit(status_if_terminated))
    with closing(Store(settings.data_dir)) as store:
        console.print(f"Loading {settings.model}")
        from chatcore.chat.assistant import Assistant
        from chatcore.chat.chats import Chats

        with closing(Chats(Assistant(settings), store)) as chats:
            warn(chats.assistant.warning)
            yield chats
