"""Pulls fields out of a text, as JSON that keeps to a schema."""

from __future__ import annotations

import json
from typing import Any

from chatcore.errors import JobError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.dates import iso_date
from chatcore.jobs.task import ERROR, Result
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.tokenizer import Message
from chatcore.settings import DEFAULT_MAX_TOKENS
from chatcore.tokens import common_length

_TYPES: dict[str, dict[str, Any]] = {
    **{name: {"type": [name, "null"]} for name in ("string", "number", "integer", "boolean")},
    "date": {"type": ["string", "null"], "format": "date"},
    "list": {"type": "array", "items": {"type": "string"}},
}
_PLAIN_KEYS = {"type", "format", "title", "description"}
_MAX_REPEATED_CHARACTERS = 200
# The example shows null, and the layout that the grammar requires.
_EXAMPLE = (
    Message(
        "user", "Give the bird, its length_cm and its count as JSON: We saw 4 herons at gate 12."
    ),
    Message("assistant", '{"bird": "heron", "length_cm": null, "count": 4}'),
)


def schema_of_fields(fields: list[str]) -> dict[str, Any]:
    """Build a schema from entries such as `carrier` and `weight:number`. Each may be null."""
    properties = {}
    for field in filter(None, map(str.strip, fields)):
        name, _, kind = (part.strip() for part in field.partition(":"))
        if not name or (kind or "string") not in _TYPES:
            raise JobError(
                f"The field {field!r} must be NAME or NAME:TYPE, with one of {', '.join(_TYPES)}."
            )
        properties[name] = _TYPES[kind or "string"]
    if not properties:
        raise JobError("Name at least one field.")
    return {"type": "object", "properties": properties, "required": list(properties)}


def parse_schema(text: str | bytes) -> dict[str, Any]:
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise JobError(f"The schema is not valid JSON: {error}.") from error
    if not isinstance(schema, dict):
        raise JobError("The schema must be a JSON object.")
    return schema


class Extract:
    def __init__(
        self, schema: dict[str, Any], instructions: str, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> None:
        properties = schema.get("properties")
        # Each field gets a column. A result with no fields, such as a list, goes into one.
        self._fields = fields = properties if isinstance(properties, dict) else {}
        self.schema = self._grammar = _closed({"type": "object"} | schema if fields else schema)
        if ERROR in fields:
            raise JobError(
                f"The column {ERROR!r} says why a row failed. Give that field another name."
            )
        self._dates = [name for name, each in fields.items() if _is_plain_date(each)]
        # A model starts to copy "3 March", and held to YYYY-MM-DD would make the 3 a year.
        if free := {name: {"type": fields[name].get("type", "string")} for name in self._dates}:
            self._grammar = self.schema | {"properties": self.schema["properties"] | free}
        self._instructions = instructions.strip()
        self._max_tokens = max_tokens
        self.columns = list(fields) or ["value"]
        self.settings: object = ["extract", schema, self._instructions, max_tokens]

    def prepare(self, calls: Calls) -> None:
        calls.llm.require_schema(self._grammar)
        first, second = (calls.llm.prompter.encode(self.messages(text)) for text in ("A", "1"))
        calls.prefill_prefix(first[: common_length(first, second)])

    def run(self, calls: Calls, text: str) -> Result:
        options = GenerationOptions(self._max_tokens, schema=self._grammar)
        prompt = calls.llm.prompter.encode(self.messages(text))
        with calls.row() as tag:
            generation = calls.generate(prompt, options, tag)
        if generation.finish_reason != "stop":
            cut_off = f"The result was cut off after {len(generation.tokens)} tokens: {generation.text[:200]}…"
            raise RequestError(generation.error or cut_off)
        try:
            value = json.loads(generation.text)
            json.dumps(value, allow_nan=False)
        except ValueError as error:  # Such as 1e999
            raise RequestError(f"The result cannot be used: {error}.") from error
        if self._fields:
            return self._with_iso_dates(value) if isinstance(value, dict) else {}
        return {"value": value}

    def messages(self, text: str) -> list[Message]:
        request = (
            "I will send you a text. Reply with one line of JSON in this schema. Copy each value from "
            "the text, and use null for one that is not there.\n\n"
            f"{json.dumps(self.schema, ensure_ascii=False)}\n\n{self._instructions}"
        )
        # A small model heeds what it has read last.
        is_short = len(self._instructions) <= _MAX_REPEATED_CHARACTERS
        return [
            *_EXAMPLE,
            Message("user", request.strip()),
            Message("assistant", "Send the text."),
            Message("user", f"{text}\n\n{self._instructions if is_short else ''}".strip()),
        ]

    def _with_iso_dates(self, values: Result) -> Result:
        for name in (name for name in self._dates if isinstance(values.get(name), str)):
            try:
                values[name] = iso_date(written := values[name])
            except ValueError as error:
                values[name] = None
                may_be_null = "null" in self._fields[name].get("type", ())
                if any(map(str.isdigit, written)) or not may_be_null:  # Not "unknown" or "n/a"
                    values[ERROR] = f"In {name}, {written!r} {error}."
        return values


def _is_plain_date(field: object) -> bool:
    return isinstance(field, dict) and field.get("format") == "date" and field.keys() <= _PLAIN_KEYS


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Unless told otherwise, an object gets no properties but those that are named."""
    closed = dict(schema)
    if isinstance(schema.get("items"), dict):
        closed["items"] = _closed(schema["items"])
    # A part of an allOf must let the others' properties through.
    for key in ("properties", *(() if "allOf" in json.dumps(schema) else ("$defs", "definitions"))):
        if isinstance(named := schema.get(key), dict):
            closed[key] = {
                name: _closed(each) if isinstance(each, dict) else each
                for name, each in named.items()
            }
    if isinstance(properties := schema.get("properties"), dict) and properties:
        is_joined = {"allOf", "anyOf", "oneOf", "$ref", "minProperties"} & schema.keys()
        required = schema.get("required", [])
        if (
            not is_joined
            and isinstance(required, list)
            and all(str(name) in properties for name in required)
        ):
            closed.setdefault("additionalProperties", False)
    return closed
