"""Keeps choices and measurements for later starts, since noise would change them and empty the cache."""

from __future__ import annotations

import json
import logging

from chatcore.settings import Settings


def recall(settings: Settings, key: str) -> object:
    """Anything may come back from a damaged file."""
    return _read(settings).get(key)


def remember(settings: Settings, key: str, value: object) -> None:
    choices = _read(settings)
    try:
        if choices.get(key) != value:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            settings.choices_file.touch(mode=0o600)
            settings.choices_file.write_text(json.dumps(choices | {key: value}, indent=1))
    except OSError as error:
        logging.getLogger(__name__).warning("A choice cannot be saved: %s", error)


def _read(settings: Settings) -> dict[str, object]:
    try:
        return dict(json.loads(settings.choices_file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
