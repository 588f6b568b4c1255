"""Pulls fields out of a text, as JSON that keeps to a schema."""

from __future__ import annotations

import json
from typing import Any

from chatcore.errors import JobError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.dates import iso_date
from chatcore.jobs.field_sources import FieldSources, as_words
from chatcore.jobs.task import ERROR, Result
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.template import Message
from chatcore.settings import DEFAULT_MAX_TOKENS
from chatcore.tokens import common_length

_TYPES: dict[str, dict[str, Any]] = {
    **{name: {"type": [name, "null"]} for name in ("string", "number", "integer", "boolean")},
    "date": {"type": ["string", "null"], "format": "date"},
    "list": {"type": "array", "items": {"type": "string"}},
}
_PLAIN_KEYS = {"type", "format", "title", "description"}
_MAX_REPEATED_CHARACTERS = 200
SOURCES = "sources"
_WHOLE_SECTIONS = 2  # A text of up to so many sections is given whole.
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
        self,
        schema: dict[str, Any],
        instructions: str,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        with_sources: bool = False,
    ) -> None:
        properties = schema.get("properties")
        # Each field gets a column. A result with no fields, such as a list, goes into one.
        self._fields = fields = properties if isinstance(properties, dict) else {}
        self.schema = self._grammar = _closed({"type": "object"} | schema if fields else schema)
        if ERROR in fields:
            raise JobError(
                f"The column {ERROR!r} says why a row failed. Give that field another name."
            )
        if with_sources and SOURCES in fields:
            raise JobError(
                f"The column {SOURCES!r} is for the sources. Give that field another name."
            )
        self._dates = [name for name, each in fields.items() if _is_plain_date(each)]
        # A model starts to copy "3 March", and held to YYYY-MM-DD would make the 3 a year.
        if free := {name: {"type": fields[name].get("type", "string")} for name in self._dates}:
            self._grammar = self.schema | {"properties": self.schema["properties"] | free}
        self._instructions = instructions.strip()
        self._max_tokens = max_tokens
        self._with_sources = with_sources
        added = [SOURCES] if with_sources else []
        self.columns = [*(fields or ["value"]), *added]
        self.settings: object = ["extract", schema, self._instructions, max_tokens, *added]

    def require_grammar(self, llm: LLM) -> None:
        llm.require_schema(self._grammar)

    def prepare(self, calls: Calls) -> None:
        self.require_grammar(calls.llm)
        first, second = (calls.llm.prompter.encode(self.messages(text)) for text in ("A", "1"))
        calls.prefill_prefix(first[: common_length(first, second)])

    def run(self, calls: Calls, text: str) -> Result:
        options = GenerationOptions(self._max_tokens, schema=self._grammar)
        sources = FieldSources(text, calls.encoders)
        prompt = calls.llm.prompter.encode(self.messages(self._to_read(calls, text, sources)))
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
        values = (value if isinstance(value, dict) else {}) if self._fields else {"value": value}
        found = self._ground(values, text, sources)
        return self._with_iso_dates(values) | ({SOURCES: found} if self._with_sources else {})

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

    def _to_read(self, calls: Calls, text: str, sources: FieldSources) -> str:
        """A long text is cut down to the passages on its fields, unless a list needs all of it."""
        limit, fields = _WHOLE_SECTIONS * calls.llm.section_sizes.section, self._fields
        if not fields or any(_types(each) & {"array", "object"} for each in fields.values()):
            return text
        # No token is longer than this, so the rest need not be counted.
        if calls.llm.tokenizer.count([text[: 20 * limit]])[0] <= limit:
            return text
        subjects = [
            f"{as_words(name)} {_description(each)}".strip() for name, each in fields.items()
        ]
        return sources.passages_for(
            [*subjects, *filter(None, [self._instructions[:_MAX_REPEATED_CHARACTERS]])]
        )

    def _ground(self, values: Result, text: str, sources: FieldSources) -> dict[str, Any]:
        """Make null of each value that the text does not give, and return the others' sources."""
        found = {}
        for name, field in self._fields.items():
            value = values.get(name)
            # A field that is explained, or has set values, may be a judgement and not a copy.
            is_explained = _description(field) or as_words(name) in as_words(self._instructions)
            is_copied = "null" in _types(field) and not is_explained and "enum" not in field
            if not isinstance(value, str | int | float) or not (is_copied or self._with_sources):
                continue
            finding = sources.find(name, value, name in self._dates)
            values[name] = finding.value if is_copied else value
            if finding.source and finding.value == values[name]:
                _, start, end = finding.source
                found[name] = {"start": start, "end": end, "text": text[start:end]}
        return found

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


def _types(field: object) -> set[str]:
    given = field.get("type", ()) if isinstance(field, dict) else ()
    options = field.get("anyOf", ()) if isinstance(field, dict) else ()
    return {*([given] if isinstance(given, str) else given)}.union(*map(_types, options))


def _description(field: object) -> str:
    return str(field.get("description", "")) if isinstance(field, dict) else ""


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
