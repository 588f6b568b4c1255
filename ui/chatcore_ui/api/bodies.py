"""Reads a request's JSON, and names the field that is wrong."""

from __future__ import annotations

import json
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from chatcore.errors import RequestError
from chatcore_ui.api.errors import FieldError

# Describing every wrong entry of a long list would take seconds and gigabytes.
FAIL_FAST = Field(fail_fast=True)
_Model = TypeVar("_Model", bound=BaseModel)


def parse_body(kind: type[_Model], body: bytes) -> _Model:
    try:
        return kind.model_validate(json.loads(body))
    except ValidationError as error:
        # Of a union's alternatives, the one that matched furthest says the most.
        problem = max(error.errors(), key=lambda found: len(found["loc"]))
        if field := _field_at(problem["loc"]):
            raise FieldError(field, f"{field}: {problem['msg']}.") from error
        raise RequestError(f"The body: {problem['msg']}.") from error
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from error


def _field_at(location: tuple[int | str, ...]) -> str:
    """Name the field as OpenAI does, such as `messages[0].role`, without a union's type names."""
    steps = (
        step
        for step in location
        if isinstance(step, int) or (step.islower() and step != "str" and "[" not in step)
    )
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
