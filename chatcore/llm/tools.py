"""Tools that a model may call, and the ways in which models spell a call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from chatcore.text import well_formed


class Tool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]  # This is a JSON schema.
    is_strict: bool = False

    def arguments_schema(self) -> dict[str, Any]:
        """A small model fills an open object with keys that the tool does not have."""
        schema = {"type": "object"} | self.parameters
        if "properties" in schema and not schema.keys() & {"$ref", "anyOf", "allOf", "oneOf"}:
            schema.setdefault("additionalProperties", False)
        return schema

    def for_template(self) -> dict[str, Any]:
        described = {"name": self.name, "description": self.description}
        function = described | {"parameters": self.parameters}
        return json.loads(well_formed(to_json({"type": "function", "function": function})))


# Granite calls a tool for nearly any question, so it is given this one, which nobody else sees.
IN_WORDS = Tool(
    "answer_in_words",
    "Answer from your own knowledge, or write something, when no other tool is needed: for general "
    "questions, explanations, translations, sums, stories and small talk.",
    {"type": "object", "properties": {}},
)


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # This is JSON.


class CallSyntax(NamedTuple):
    sign: str  # A template that asks for this syntax prints these words when it is given tools.
    opener: str  # A model that writes this has decided to call a tool.
    before_first: str
    after_call: str
    separator: str  # This announces another call. It is empty where there can be only one.
    before_next: str
    closer: str = ""
    arguments_key: str = "arguments"
    no_call: str = ""  # A model that can take its decision back with this also gets IN_WORDS.

    def spell(self, calls: Sequence[ToolCall]) -> str:
        """Return all that follows the opener."""
        between = f"{self.after_call}{self.separator}{self.before_next}"
        spelt = (f'{to_json(it.name)}, "{self.arguments_key}": {it.arguments}' for it in calls)
        return f"{self.before_first} {f'{between} '.join(spelt)}{self.after_call}{self.closer}"


NAME_KEY = '{"name":'
HERMES = CallSyntax(
    f"<tool_call>\n{NAME_KEY}",
    "<tool_call>",
    f"\n{NAME_KEY}",
    "}\n</tool_call>",
    "\n<tool_call>",
    f"\n{NAME_KEY}",
)
_GRANITE = CallSyntax(
    "<|tool_call|> followed by",
    "<|tool_call|>",
    f"[{NAME_KEY}",
    "}",
    ",",
    f" {NAME_KEY}",
    "]",
    no_call="[]",
)
_LLAMA = CallSyntax(
    '"parameters": dictionary', NAME_KEY, "", "}", "", f"\n{NAME_KEY}", "", "parameters"
)
SYNTAXES = (HERMES, _GRANITE, _LLAMA)


def describe_tools(tools: Sequence[Tool]) -> str:
    """Say in plain words what a template without tools cannot."""
    listed = "\n".join(to_json(each.for_template()["function"]) for each in tools)
    example = HERMES.opener + HERMES.spell([ToolCall("", "NAME", '{"KEY": VALUE}')])
    return (
        f"You have these tools:\n{listed}\n\nTo use one, reply with nothing but:\n{example}\n\n"
        "Its result then comes to you. If no tool is needed, answer in words."
    )


def describe_result(result: str) -> str:
    return f"<tool_response>\n{result}\n</tool_response>"


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
