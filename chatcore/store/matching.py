"""Conditions that find what a user has typed into a search box, in either case."""

from __future__ import annotations

import re
from collections.abc import Callable

from sqlalchemy import ColumnElement, and_, or_, true
from sqlalchemy.orm import InstrumentedAttribute

from chatcore.store.dialects import ByDialect

_MAX_CHARACTERS = 1000  # SQLite refuses a very long pattern.
_MAX_WORDS = 20


def holds_each_word(words: str, holds: Callable[[str], ColumnElement[bool]]) -> ColumnElement[bool]:
    """The words may stand apart, and in any order."""
    distinct = list(dict.fromkeys(words[:_MAX_CHARACTERS].split()))
    return and_(true(), *map(holds, distinct[:_MAX_WORDS]))


def holds_words(column: InstrumentedAttribute[str], words: str) -> ColumnElement[bool]:
    """Match within the database, since a Python function takes the GIL for each row."""
    words = words[:_MAX_CHARACTERS]
    # What ILIKE folds depends on the server's locale.
    pattern = "".join(f"[{it}]" if len(it) > 1 else re.escape(it) for it in map(_cases_of, words))
    return ByDialect(_in_sqlite(column, words), column.bool_op("~")(pattern))


def _in_sqlite(column: InstrumentedAttribute[str], words: str) -> ColumnElement[bool]:
    if all(each.isascii() or each.lower() == each.upper() for each in words):
        return column.contains(words, autoescape=True)  # LIKE is quicker, but folds ASCII alone.
    # GLOB skips ahead quickly to a plain character, but not to one of a set.
    rest = "".join(_one_of(_cases_of(each)) for each in words[1:])
    patterns = (f"*{_one_of(first)}{rest}*" for first in _cases_of(words[0]))
    return or_(*map(column.bool_op("GLOB"), patterns))


def _cases_of(character: str) -> str:
    forms = (character, character.lower(), character.upper(), character.casefold())
    return "".join({each for each in forms if len(each) == 1})


def _one_of(characters: str) -> str:
    return f"[{characters}]" if len(characters) > 1 or characters in "*?[" else characters
