"""Where no model is named, chooses one and says so."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from chatcore.errors import ModelError
from chatcore.llm import catalog
from chatcore.llm.catalog import CANDIDATES, Choice
from chatcore.settings import WORDS_ALONE, Settings
from chatcore.sizes import format_size

_QUANTISED_BYTES_A_MINUTE = 650e6  # This was measured on two Zen 3 cores.


class Notices(NamedTuple):
    """Where a front end shows what happens during a start."""

    tell: Callable[[str], object]
    warn: Callable[[str | None], object]


def with_model(settings: Settings, notices: Notices, remembers: bool = True) -> Settings:
    if settings.model:
        return settings
    advice = f"--model takes another; to choose again, delete {settings.choices_file}."
    if served := catalog.served(settings):
        picked, weights = served.popitem()
        if _is_here(picked):
            notices.tell(f"Using {picked}, as picked on the page. {advice}")
            return replace(settings, model=picked, weights=settings.weights or weights)
        notices.warn(f"{picked} was picked on the page, but is no longer on this machine.")
    choice = catalog.remembered(settings)
    if choice:
        notices.tell(f"Using {choice.model} in {choice.weights}, as chosen before. {advice}")
        if catalog.is_better(best := _best(settings), than=choice):
            option = f"--model {best.model} --weights {best.weights}"
            notices.tell(f"This machine could run a better model. Try {option}")
    else:
        choice = _choose(settings, notices)
    try:
        _download(choice.model)
    except ModelError as error:
        choice = _already_here(settings, choice, error, notices)
    else:
        if remembers:
            catalog.remember(settings, choice)
    return replace(settings, model=choice.model, weights=choice.weights)


def fetch_encoders(settings: Settings, notices: Notices) -> None:
    """Download missing encoders, unless the model is a local path, whose user may be offline."""
    from chatcore.model import encoder_files

    if not settings.encoders or encoder_files.are_here():
        return
    if Path(str(settings.model)).expanduser().exists():
        notices.warn(f"{WORDS_ALONE} `chatcore models fetch encoders` gets them.")
        return
    amount = _download_of(encoder_files.DOWNLOAD_BYTES)
    notices.tell(f"Downloading the encoders, which search and check by meaning, once: {amount}.")
    try:
        encoder_files.fetch()
    except ModelError as error:
        notices.warn(f"{error} {WORDS_ALONE} --no-encoders stops the attempts.")


def _is_here(model: str) -> bool:
    from chatcore.model import files

    return Path(model).expanduser().exists() or files.is_downloaded(model)


def _best(settings: Settings) -> Choice:
    from chatcore.llm.loading import hardware

    return catalog.best_for(hardware.measure_capacity(settings), settings.weights, settings.users)


def _choose(settings: Settings, notices: Notices) -> Choice:
    from chatcore.model import files

    choice = _best(settings)
    people = "one user" if settings.users == 1 else f"{settings.users} users"
    notices.tell(
        f"Chose {choice.model} in {choice.weights} for this machine and {people}: the best that "
        "runs at reading speed here. The choice is kept for later starts; --model takes another."
    )
    if not files.is_downloaded(choice.model):
        notices.tell(_first_start(choice))
    return choice


def _first_start(choice: Choice) -> str:
    size = catalog.download_bytes(choice.model)
    told = f"It is downloaded once: {_download_of(size)}."
    if choice.weights == "int4":
        minutes = math.ceil(size / _QUANTISED_BYTES_A_MINUTE)
        told += f" Quantising it then takes about {minutes} min on two recent cores."
    return f"{told} After Ctrl-C, the next start goes on from there."


def _download_of(size: int) -> str:
    return f"{format_size(size)}, or about {math.ceil(8 * size / 100e6 / 60)} min at 100 Mbit/s"


def _download(model: str) -> None:
    from chatcore.model import files

    files.fetch_weights(model, files.locate(model))


def _already_here(
    settings: Settings, wanted: Choice, error: ModelError, notices: Notices
) -> Choice:
    """Find a smaller model that is downloaded, to get by with this time."""
    from chatcore.model import files

    size = catalog.download_bytes(wanted.model)
    for candidate in CANDIDATES:
        if candidate.download_bytes < size and files.is_downloaded(candidate.model):
            notices.warn(f"{error} Using {candidate.model} for now.")
            return Choice(candidate.model, settings.weights or candidate.weights[0])
    raise error
