"""The body of a request to `/v1/responses`."""

from __future__ import annotations

import time
import uuid
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from chatcore.chat.chats import Chats
from chatcore.chat.completions import Conversation, Output, SentMessage, complete_chat
from chatcore.errors import ChatcoreError
from chatcore.library.library import Library
from chatcore.llm.assistant_turn import TurnOptions
from chatcore.llm.tools import Tool, ToolCall
from chatcore.text import well_formed
from chatcore_ui.api.bodies import FAIL_FAST
from chatcore_ui.api.errors import FieldError, blaming
from chatcore_ui.api.file_parts import FilePart
from chatcore_ui.api.options import JsonSchema, ResponseFormat, unsupported
from chatcore_ui.api.turn_fields import MAX_MESSAGES, Effort, TurnFields

RESPONSE_PREFIX = "resp_"


class Started(NamedTuple):
    key: str
    body: dict[str, Any]  # This is the response as it is before any output.
    output: Output


class _Part(FilePart):
    type: Literal["input_text", "output_text", "input_file", "reasoning_text"]
    text: str = ""


_Content = str | Annotated[list[_Part], FAIL_FAST]


class _Item(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: _Content | None = None
    output: _Content | None = None
    call_id: str = ""
    name: str | None = None
    arguments: str = ""

    def plain(self, library: Library, field: str) -> SentMessage:
        if self.type == "function_call":
            if not self.name:
                raise FieldError(f"{field}.name", "A function_call needs its name.")
            call = ToolCall(self.call_id, self.name, self.arguments or "{}")
            return SentMessage("assistant", "", (call,))
        is_result = self.type == "function_call_output"
        name, content = ("output", self.output) if is_result else ("content", self.content)
        if content is None or not (is_result or self.role):
            missing = name if content is None else "role"
            raise FieldError(f"{field}.{missing}", f"A {self.type} needs its {missing}.")
        parts = [_Part(type="input_text", text=content)] if isinstance(content, str) else content
        ids = (
            part.document_id(library, f"{field}.{name}[{index}]")
            for index, part in enumerate(parts)
            if part.type == "input_file"
        )
        text = "\n".join(part.text for part in parts if part.type != "input_file")
        role = "system" if self.role == "developer" else self.role
        return SentMessage(
            "tool" if is_result or not role else role,
            well_formed(text),
            (),
            tuple(ids),
            call_id=self.call_id,
        )


class _Format(JsonSchema):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "response"


class _Text(BaseModel):
    format: _Format | None = None
    verbosity: Literal["medium"] | None = None


class _Reasoning(BaseModel):
    effort: Effort | None = None


class ResponseRequest(TurnFields):
    format_field = "text.format"
    effort_field = "reasoning.effort"

    input: (
        str | Annotated[list[_Item], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    )
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    metadata: dict[str, str] | None = Field(None, max_length=16)
    include: Annotated[list[str], FAIL_FAST] | None = None
    top_logprobs: Literal[0] | None = None

    def start(self, chats: Chats) -> Started:
        if (self.n or 1) > 1:
            raise unsupported("n", " here")
        if "message.output_text.logprobs" in (self.include or ()):
            raise unsupported("include", " with logprobs")
        if form := self.text and self.text.format:
            self.response_format = ResponseFormat(type=form.type, json_schema=form, schema=None)
        self.reasoning_effort = self.reasoning.effort if self.reasoning else self.reasoning_effort
        tools = self.offered_tools(chats.llm)
        options, key = self.turn_options(chats.llm, tools), uuid.uuid4().hex
        previous = well_formed(self.previous_response_id or "").removeprefix(RESPONSE_PREFIX)
        with blaming("previous_response_id"):
            earlier, first_id = chats.responses.messages_up_to(previous) if previous else ([], "")
        sent, body = self._messages(chats.library), self._body(key, chats.llm.model_name, options)
        instructions = [SentMessage("system", self.instructions)] if self.instructions else []
        if not (messages := [*instructions, *earlier, *sent]):
            raise FieldError("input", "The input has no message.")
        if is_stored := body["store"]:
            chats.responses.begin(
                key, previous, first_id := first_id or key, sent, body | {"status": "incomplete"}
            )
        try:
            with blaming("input"):
                conversation = Conversation(messages, tools, response_id=first_id)
                (output,) = complete_chat(chats.library, conversation, options)
        except ChatcoreError:
            if is_stored:  # Nobody has learnt its id, so nobody else could delete it.
                chats.responses.discard(key)
            raise
        return Started(key, body, output)

    def _messages(self, library: Library) -> list[SentMessage]:
        """Calls join the assistant's message before them, and earlier thinking is left out."""
        given = (
            [_Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        )
        messages: list[SentMessage] = []
        for index, item in enumerate(given):
            if item.type == "reasoning":
                continue
            message = item.plain(library, f"input[{index}]")
            if message.calls and messages and messages[-1].role == "assistant":
                message = messages[-1]._replace(calls=messages.pop().calls + message.calls)
            messages.append(message)
        return messages

    def _body(self, key: str, model: str, options: TurnOptions) -> dict[str, Any]:
        echoed = self.model_dump(
            include={"tool_choice", "text", "reasoning"}, by_alias=True, exclude_unset=True
        )
        return {
            "id": RESPONSE_PREFIX + key,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            "instructions": self.instructions,
            "metadata": self.metadata or {},
            "max_output_tokens": options.generation.max_tokens,
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "previous_response_id": self.previous_response_id,
            "reasoning": echoed.get("reasoning"),
            "store": self.store is not False,
            "temperature": options.generation.sampling.temperature,
            "top_p": options.generation.sampling.top_p,
            "text": echoed.get("text") or {"format": {"type": "text"}},
            "tool_choice": echoed.get("tool_choice") or "auto",
            "tools": [_as_function(each.plain()) for each in self.tools or ()],
        }


def _as_function(tool: Tool) -> dict[str, Any]:
    return {"type": "function", **tool.for_template()["function"], "strict": tool.is_strict}
