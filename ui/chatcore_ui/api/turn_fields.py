"""The fields for tools and thinking, which chat completions and responses share."""

from __future__ import annotations

import sys
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from chatcore.llm.assistant_turn import TurnOptions
from chatcore.llm.llm import LLM
from chatcore.llm.template import THINKING_SWITCHES
from chatcore.llm.tools import Tool
from chatcore_ui.api.errors import FieldError, blaming
from chatcore_ui.api.options import Common, Schema, unsupported

MAX_TOOLS = 512
MAX_MESSAGES = 5000
_THINKING_TOKENS = {
    "none": 0,
    "minimal": 0,
    "low": 256,
    "medium": 1024,
}  # The others have no limit.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class _Function(BaseModel):
    name: str = Field("", max_length=256)
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class _Tool(_Function):
    """A chat completion nests the function, and a response does not."""

    type: Literal["function"]
    function: _Function | None = None

    def plain(self) -> Tool:
        own = self.function or self
        parameters = own.parameters or {"type": "object", "properties": {}}
        return Tool(own.name, own.description or "", parameters, bool(own.strict))


_Tools = Annotated[list[_Tool], Field(max_length=MAX_TOOLS, fail_fast=True)]


class _Allowed(BaseModel):
    mode: Literal["auto", "required"] = "auto"
    tools: _Tools = Field(default_factory=list)


class _Choice(_Allowed):
    type: Literal["function", "allowed_tools"]
    name: str = ""
    function: _Function | None = None
    allowed_tools: _Allowed | None = None


class TurnFields(Common):
    effort_field: ClassVar[str] = "reasoning_effort"

    tools: _Tools | None = None
    tool_choice: _Choice | Literal["none", "auto", "required"] | None = Field(
        None, union_mode="left_to_right"
    )
    parallel_tool_calls: bool | None = None
    reasoning_effort: Effort | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def offered_tools(self, llm: LLM) -> tuple[Tool, ...]:
        tools: dict[str, Tool] = {}
        for index, tool in enumerate(each.plain() for each in self.tools or ()):
            if not tool.name or tool.name in tools:
                raise FieldError(f"tools[{index}]", "Each tool needs a name of its own.")
            if tool.is_strict:
                with blaming(f"tools[{index}]"):
                    llm.require_schema(tool.arguments_schema())
            tools[tool.name] = tool
        return () if self.tool_choice == "none" else tuple(tools.values())

    def turn_options(
        self, llm: LLM, tools: tuple[Tool, ...], num_likeliest: int | None = None
    ) -> TurnOptions:
        choice, names = self.tool_choice, [each.name for each in tools]
        must_call, several = choice == "required", self.parallel_tool_calls is not False
        if isinstance(choice, _Choice) and choice.type == "function":
            names, must_call, several = [(choice.function or choice).name], True, False
        elif isinstance(choice, _Choice):
            allowed = choice.allowed_tools or choice
            names = [each.plain().name for each in allowed.tools]
            must_call = allowed.mode == "required"
        chosen = tuple(each for each in tools if each.name in names)
        if len(chosen) < len(set(names)) or (must_call and not chosen):
            raise FieldError("tool_choice", "tool_choice asks for a tool that is not in tools.")
        generation = self.generation_options(llm, num_likeliest)
        return TurnOptions(generation, chosen, must_call, several, self._thinking_tokens(llm))

    def _thinking_tokens(self, llm: LLM) -> int:
        effort, field = self.reasoning_effort or "none", self.effort_field
        for name, value in (self.chat_template_kwargs or {}).items():
            if name in THINKING_SWITCHES and isinstance(value, bool):
                effort = (self.reasoning_effort or "high") if value else "none"
                field = f"chat_template_kwargs.{name}"
            elif llm.tokenizer.template_reads(name):
                raise unsupported(f"chat_template_kwargs.{name}")
        tokens = _THINKING_TOKENS.get(effort, sys.maxsize)
        if tokens and not llm.tokenizer.has_thinking:
            raise unsupported(field, ", since this model cannot be asked to think")
        return tokens
