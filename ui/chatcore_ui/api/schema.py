"""The bodies of OpenAI's two kinds of completion request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from chatcore.chat.completions import (
    Conversation,
    Output,
    SentMessage,
    complete_chat,
    complete_prompts,
)
from chatcore.library.library import Library
from chatcore.llm.assistant_turn import TurnOptions
from chatcore.llm.tools import ToolCall
from chatcore_ui.api.bodies import FAIL_FAST
from chatcore_ui.api.errors import FieldError, blaming
from chatcore_ui.api.file_parts import FilePart
from chatcore_ui.api.options import MAX_CHOICES, Common, unsupported
from chatcore_ui.api.turn_fields import MAX_MESSAGES, TurnFields

_Tokens = Annotated[list[int], FAIL_FAST]


class _Part(BaseModel):
    type: Literal["text", "file"]
    text: str = ""
    file: FilePart = FilePart()


class _Called(BaseModel):
    name: str
    arguments: str = ""


class _Call(BaseModel):
    id: str = ""
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[_Part], FAIL_FAST] | None = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[_Call], FAIL_FAST] | None = None

    def plain(self, library: Library, field: str) -> SentMessage:
        if self.content is None and self.role != "assistant":
            raise FieldError(f"{field}.content", f"A {self.role} message needs its content.")
        content = self.content or ""
        parts = [_Part(type="text", text=content)] if isinstance(content, str) else content
        return SentMessage(
            "system" if self.role == "developer" else self.role,
            "\n".join(part.text for part in parts if part.type == "text"),
            tuple(
                ToolCall(each.id, each.function.name, each.function.arguments or "{}")
                for each in self.tool_calls or ()
            ),
            tuple(
                part.file.document_id(library, f"{field}.content[{index}].file")
                for index, part in enumerate(parts)
                if part.type == "file"
            ),
            call_id=self.tool_call_id or "",
        )


class ChatRequest(TurnFields):
    messages: list[_Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    @property
    def num_likeliest(self) -> int | None:
        """Count the alternatives to list for a token, or give None if no logprobs are wanted."""
        return self.top_logprobs or 0 if self.logprobs else None

    def start(self, library: Library) -> Sequence[Output]:
        if self.top_logprobs and not self.logprobs:
            raise FieldError("top_logprobs", "top_logprobs needs logprobs to be true.")
        tools, continues = self.offered_tools(library.llm), bool(self.continue_final_message)
        options = self.turn_options(library.llm, tools, self.num_likeliest)
        if self.add_generation_prompt is False and not continues:
            raise unsupported("add_generation_prompt", " without continue_final_message")
        if continues and (self.messages[-1].role != "assistant" or len(self.messages) < 2):
            raise unsupported("continue_final_message", " unless an assistant's reply comes last")
        if continues and (options.thinking_tokens or options.generation.schema is not None):
            raise unsupported("continue_final_message", " with thinking or a schema")
        messages = [it.plain(library, f"messages[{n}]") for n, it in enumerate(self.messages)]
        with blaming("messages"):
            conversation = Conversation(messages, tools, continues)
            return complete_chat(library, conversation, options, self.n or 1)


class TextRequest(Common):
    default_max_tokens = 16

    prompt: str | Annotated[list[str], FAIL_FAST] | _Tokens | Annotated[list[_Tokens], FAIL_FAST]
    logprobs: int | None = Field(None, ge=0, le=20)

    @property
    def num_likeliest(self) -> int | None:
        return self.logprobs

    def start(self, library: Library) -> Sequence[Output]:
        llm, prompts = library.llm, []
        options = TurnOptions(self.generation_options(llm, self.logprobs))
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        given: list[Any] = [self.prompt] if is_one else list(self.prompt)
        if len(given) * (self.n or 1) > MAX_CHOICES:
            raise FieldError("prompt", f"The prompts times n must be at most {MAX_CHOICES}.")
        for each in given:
            # The client writes the template itself, so turn markers in the text are meant.
            is_text = isinstance(each, str)
            with blaming("prompt"):
                tokens = llm.tokenizer.encode_text(each, has_markers=True) if is_text else each
                llm.engine.info.require_prompt(tokens)
            prompts.append(tokens)
        return complete_prompts(library, prompts, options, self.n or 1)
