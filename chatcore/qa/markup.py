"""Writes the answers that our own code composes. Users' words stay text in their Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from chatcore.text import one_line

_MARKUP = re.compile(r"[\\`*|\[<~]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|\$(?![\d ])")
_MAX_CELL_CHARACTERS = 200


def literal(text: str) -> str:
    line = one_line(text)
    short = line if len(line) <= _MAX_CELL_CHARACTERS else f"{line[:_MAX_CELL_CHARACTERS]}…"
    return _MARKUP.sub(r"\\\g<0>", short)


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(literal, cells))} |"


def table_head(headers: Sequence[str]) -> str:
    return f"{table_row(headers)}\n|{'---|' * len(headers)}"
