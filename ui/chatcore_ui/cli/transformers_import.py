"""Lets transformers read a config without importing its layers, which takes it a second."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_ACTIVATIONS = "transformers.activations"


@contextmanager
def without_activations() -> Iterator[None]:
    """Configs import them only to check a name, and skip that check when the table is empty."""
    stand_in = ModuleType(_ACTIVATIONS)
    vars(stand_in)["ACT2FN"] = {}
    sys.modules.setdefault(_ACTIVATIONS, stand_in)
    try:
        yield
    finally:
        if sys.modules.get(_ACTIVATIONS) is stand_in:
            del sys.modules[_ACTIVATIONS]
