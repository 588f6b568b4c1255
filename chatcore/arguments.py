"""Checks what a program gives the Python API. Each error names the argument and what it must be."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

from chatcore.errors import RequestError
from chatcore.text import split_list

_KEYWORDS = {"type", "$ref", "$schema", "const", "title", "description"}


def wrong_type(name: str, value: object, wanted: str) -> RequestError:
    return RequestError(f"{name} must be {wanted}, not {type(value).__name__}.")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a str")
    return value


def path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, value, "a str or a path")
    if "\0" in (decoded := os.fsdecode(value)):
        raise RequestError(f"{name} holds a NUL character, which no path can.")
    return decoded


def token_limit(value: object) -> int:
    if not isinstance(value, Real):
        raise wrong_type("max_tokens", value, "an int")
    if not float(value) >= 1:
        raise RequestError("max_tokens must be at least 1.")
    return math.ceil(min(float(value), 2**31))


def rows(name: str, values: object) -> Iterator[object]:
    """A row may be anything that has a text, such as a number from a table."""
    if isinstance(values, str):
        raise RequestError(f"Give a list of {name}, not one text.")
    if isinstance(values, bytes | dict) or not isinstance(values, Iterable):
        raise wrong_type(name, values, "a list")
    return iter(values)


def entries(name: str, values: object) -> list[str]:
    """One text is split at its commas."""
    if isinstance(values, str):
        return split_list(values)
    return [text(f"Each of {name}", each) for each in rows(name, values)]


def pairs(name: str, values: object) -> list[tuple[str, str]]:
    found = []
    for each in rows(name, values):
        pair = (
            tuple(each) if isinstance(each, Iterable) and not isinstance(each, str | dict) else ()
        )
        if len(pair) != 2 or not all(isinstance(part, str) for part in pair):
            raise RequestError(f"Each of {name} must be a pair of a text and its label, both str.")
        found.append(pair)
    return found


def schema(name: str, value: dict[str, Any]) -> dict[str, Any]:
    has_only_texts = all(isinstance(each, str) for each in value.values())
    if value and has_only_texts and not value.keys() & _KEYWORDS:
        raise RequestError(
            f'{name} is not a JSON schema. Name fields in a list, as in ["price:integer"].'
        )
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"{name} is not a JSON schema: {error}.") from error
