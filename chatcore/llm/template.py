"""A model's chat template, kept from changing or dropping what users wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple, cast

from transformers import PreTrainedTokenizerBase

from chatcore.engine.protocol import Span
from chatcore.errors import ModelError, RequestError
from chatcore.llm.tools import (
    HERMES,
    SYNTAXES,
    CallSyntax,
    Tool,
    ToolCall,
    describe_result,
    describe_tools,
    to_json,
)
from chatcore.llm.turn_cache import TurnCache
from chatcore.text import well_formed

# SmolLM3's template obeys these anywhere in a system message, and cuts them out of it. A Unicode
# noncharacter hides them from the template, and is removed from its output.
_COMMAND = re.compile(r"(?<!<)/(?=think|no_think|system_override)")
_VEIL = "\ufdd0"
_START = (
    # A date in the preamble would make every cached prompt stale at midnight.
    "{% macro strftime_now(format) %}unknown{% endmacro %}"
    f"{{% filter replace('{_VEIL}', '') +%}}"
)
_END = "{%+ endfilter %}"


THINKING_SWITCHES = ("enable_thinking", "thinking")  # Templates know it by one of these names.


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tokens: tuple[int, ...] = ()  # Encoding the text again may not give what the model wrote.
    calls: tuple[ToolCall, ...] = ()


class Template:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        try:
            # Jinja drops a template's last newline.
            self._source = _START + tokenizer.get_chat_template().removesuffix("\n") + _END
        except ValueError as error:
            raise ModelError(
                "The model has no chat template. Choose an instruction-tuned model."
            ) from error
        self._tokenizer = tokenizer
        self.turns = TurnCache(tokenizer)
        self._keeps_system = self._turns_shown("system", "user", "assistant", "user")[:1] == [0]
        self._keeps_late_system = self._keeps_system and 1 in self._turns_shown("user", "system")
        self._must_alternate = not self._turns_shown("user", "user")
        plain, thinking = (
            self._probe(dict.fromkeys(THINKING_SWITCHES, each)) for each in (False, True)
        )
        self.has_thinking = plain != thinking and bool(thinking)
        # A template that changes its preamble to think would have every document read twice.
        self.can_think = self.has_thinking and plain.startswith(thinking)
        with_tools = self._probe({"tools": [Tool("PROBE", "", {"type": "object"}).for_template()]})
        own = (it for it in SYNTAXES if it.sign in with_tools and "PROBE" in with_tools)
        self._own_syntax = next(own, None)
        self.call_syntax: CallSyntax = self._own_syntax or HERMES
        self._keeps_results = self._own_syntax and 2 in self._turns_shown(
            "user", "assistant", "tool"
        )

    def reads(self, variable: str) -> bool:
        return re.search(rf"\b{re.escape(variable)}\b", self._source) is not None

    def encode(
        self,
        messages: Sequence[Message],
        scope: str,
        thinks: bool,
        tools: Sequence[Tool],
        shared: Sequence[Span],
    ) -> list[int]:
        """Turn markers in the messages and the tools stay text."""
        conversation: list[dict[str, str]] = []
        options: dict[str, Any] = dict.fromkeys(THINKING_SWITCHES, thinks and self.has_thinking)
        if tools and self._own_syntax:
            unveiled = to_json([each.for_template() for each in tools]).replace(_VEIL, "")
            options["tools"] = json.loads(unveiled, object_hook=self._require_plain_keys)
        elif tools:  # They come before the caller's system text, which is likelier to vary.
            messages = [Message("system", describe_tools(tools)), *messages]
        for message in messages:
            role, text = message.role, _as_typed(message.content)
            if message.calls:
                # Many templates drop an assistant's calls, so they are written into its text.
                syntax = self.call_syntax
                opener = f"{syntax.opener[0]}{_VEIL}{syntax.opener[1:]}"
                calls = opener + _as_typed(syntax.spell(message.calls))
                text = f"{text}\n{calls}" if text else calls
            if role == "tool" and not self._keeps_results:
                role, text = "user", describe_result(text)
            if role == "system":
                text = _COMMAND.sub(f"/{_VEIL}", text)
                if [message["role"] for message in conversation] == ["system"]:
                    text = f"{conversation.pop()['content']}\n\n{text}"
                elif conversation and not self._keeps_late_system:
                    role = "user"
            conversation.append({"role": role, "content": text})
        if conversation and conversation[0]["role"] == "system" and not self._keeps_system:
            conversation[0]["role"] = "user"
        if self._must_alternate:
            conversation = _alternating(conversation)
        texts = [to_json(options), *(message["content"] for message in conversation)]
        if not any(map(self.turns.holds_marker, texts)):
            return self.turns.encode(
                str(self._apply(conversation, options | {"tokenize": False})), scope, shared
            )
        options |= {"return_dict": False, "sanitize_control_tokens": True}
        return cast(list[int], self._apply(conversation, options))

    def _require_plain_keys(self, fields: dict[str, Any]) -> dict[str, Any]:
        """transformers keeps turn markers as text only in values."""
        if any(map(self.turns.holds_marker, fields)):
            raise RequestError(
                "The name of a tool's parameter holds one of the model's turn markers."
            )
        return fields

    def _turns_shown(self, *roles: str) -> list[int]:
        """Some templates refuse such turns, and show none. Mistral's moves the system text to the end."""
        probe = [{"role": role, "content": f"TURN {n}"} for n, role in enumerate(roles)]
        try:
            shown = str(self._apply(probe, {"tokenize": False}))
        except RequestError:
            return []
        return list(map(int, re.findall(r"TURN (\d)", shown)))

    def _probe(self, options: dict[str, Any]) -> str:
        try:
            return str(
                self._apply([{"role": "user", "content": "a"}], options | {"tokenize": False})
            )
        except RequestError:
            return ""

    def _apply(self, conversation: list[dict[str, str]], options: dict[str, Any]) -> object:
        options = {"enable_thinking": False, **options}
        try:
            return self._tokenizer.apply_chat_template(
                conversation,
                chat_template=self._source,
                add_generation_prompt=True,
                **options,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise RequestError(
                f"The model's chat template refused the messages: {error}"
            ) from error


def _as_typed(text: str) -> str:
    """A veil that a user typed could hide a turn marker until it is too late."""
    return well_formed(text).replace(_VEIL, "")


def _alternating(conversation: list[dict[str, str]]) -> list[dict[str, str]]:
    """Join neighbours of one role, and let the user begin."""
    joined = [
        {"role": role, "content": "\n\n".join(message["content"] for message in run)}
        for role, run in groupby(conversation, itemgetter("role"))
    ]
    first = next((n for n, message in enumerate(joined) if message["role"] != "system"), None)
    if first is not None and joined[first]["role"] == "assistant":
        joined.insert(first, {"role": "user", "content": ""})
    return joined
