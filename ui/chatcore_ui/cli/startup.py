"""Opens the data folder and loads the model, for the commands that need both."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from chatcore.chat import model_choice
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_ui.cli.console import console, warn

if TYPE_CHECKING:
    from chatcore.chat.chats import Chats


def with_model(settings: Settings) -> Settings:
    """Where no model is named, chooses one and says so."""
    if settings.model:
        return settings
    if choice := model_choice.remembered(settings):
        advice = f"--model takes another; to choose again, delete {settings.model_choice_file}."
        console.print(f"Using {choice.model} in {choice.weights}, as chosen before. {advice}")
    else:
        from chatcore.chat.hardware import measure_capacity

        choice = model_choice.best_for(measure_capacity(settings), settings.weights, settings.users)
        model_choice.remember(settings, choice)
        people = "one user" if settings.users == 1 else f"{settings.users} users"
        size = format_size(model_choice.download_bytes(choice.model))
        console.print(
            f"Chose {choice.model} in {choice.weights} for this machine and {people}. "
            f"It is a download of {size}, once. --model takes another."
        )
    return replace(settings, model=choice.model, weights=choice.weights)


@contextmanager
def running(settings: Settings, status_if_terminated: int) -> Iterator[Chats]:
    from chatcore.store.store import Store

    # So that these too end in a clean stop, which writes out the cache.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: sys.exit(status_if_terminated))
    with closing(Store(settings.data_dir)) as store:
        settings = with_model(settings)
        console.print(f"Loading {settings.model}")
        from chatcore.chat.assistant import Assistant
        from chatcore.chat.chats import Chats

        with closing(Chats(Assistant(settings), store)) as chats:
            warn(chats.assistant.warning)
            yield chats
