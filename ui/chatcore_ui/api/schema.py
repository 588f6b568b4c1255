"""The bodies of OpenAI's two kinds of completion request."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from chatcore.engine.protocol import Sampling, Scoring
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.tokenizer import Message
from chatcore_ui.api.errors import FieldError, blaming

MAX_CHOICES = 128
_MAX_MESSAGES = 5000
_MAX_STOP_STRINGS = 64
_MAX_STOP_CHARACTERS = 1000
# Options that would change the answer but are not implemented, with the values that ask nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "echo": (False,),
    "suffix": ("",),
    "best_of": (1,),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
    **dict.fromkeys(("audio", "web_search_options", "response_format", "grammar"), ()),
    **dict.fromkeys(("guided_choice", "guided_json", "guided_regex", "json_schema"), ()),
}
# Describing every wrong entry of a long list would take seconds and gigabytes.
_FAIL_FAST = Field(fail_fast=True)
_Tokens = Annotated[list[int], _FAIL_FAST]
Prompts = list[tuple[list[int], GenerationOptions]]


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_TextPart], _FAIL_FAST] | None = None

    def plain(self, index: int) -> Message:
        if self.content is None and self.role != "assistant":
            raise FieldError(
                f"messages[{index}].content", f"A {self.role} message needs its content."
            )
        content = self.content or ""
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        return Message("system" if self.role == "developer" else self.role, text)


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _JsonSchema(BaseModel):
    body: dict[str, Any] = Field({}, alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    def required_schema(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise FieldError("response_format", "response_format lacks its json_schema.")
        return self.json_schema.body


class _Common(BaseModel):
    model_config = ConfigDict(extra="allow")
    default_max_tokens: ClassVar[int | None] = None

    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | Annotated[list[str], _FAIL_FAST] | None = None
    ignore_eos: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    seed: int | None = None

    def _options(self, llm: LLM, num_likeliest: int | None) -> GenerationOptions:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in (None, *_UNSUPPORTED[name]):
                raise FieldError(name, f"The option {name} is not supported.")
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(stop) > _MAX_STOP_STRINGS or any(len(text) > _MAX_STOP_CHARACTERS for text in stop):
            raise FieldError(
                "stop",
                f"stop takes at most {_MAX_STOP_STRINGS} strings "
                f"of {_MAX_STOP_CHARACTERS} characters.",
            )
        given = self.model_dump(include=set(Sampling.__dataclass_fields__), exclude_none=True)
        if self.top_k == -1:  # Other servers use -1 to turn it off.
            given["top_k"] = 0
        sampling = replace(Sampling(temperature=1.0), **llm.recommended_sampling)
        for name, value in given.items():
            with blaming(name):
                sampling = replace(sampling, **{name: value})
        return GenerationOptions(
            max_tokens=self.max_completion_tokens or self.max_tokens or self.default_max_tokens,
            sampling=sampling,
            stop=tuple(filter(None, stop)),
            ignore_eos=bool(self.ignore_eos),
            scoring=None if num_likeliest is None else Scoring(num_likeliest),
        )

    def _choices(self, prompt: list[int], options: GenerationOptions) -> Prompts:
        """The `n` choices share the prompt's KV, and differ in their seeds."""
        seeds = range(options.sampling.seed, options.sampling.seed + (self.n or 1))
        return [
            (prompt, replace(options, sampling=replace(options.sampling, seed=seed)))
            for seed in seeds
        ]


class ChatRequest(_Common):
    messages: list[_Message] = Field(min_length=1, max_length=_MAX_MESSAGES, fail_fast=True)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    response_format: _ResponseFormat | None = None

    @property
    def num_likeliest(self) -> int | None:
        """Count the alternatives to list for a token, or give None if no logprobs are wanted."""
        return self.top_logprobs or 0 if self.logprobs else None

    def prompts(self, llm: LLM) -> Prompts:
        if self.top_logprobs and not self.logprobs:
            raise FieldError("top_logprobs", "top_logprobs needs logprobs to be true.")
        options = self._options(llm, self.num_likeliest)
        if self.response_format and (schema := self.response_format.required_schema()) is not None:
            if self.logprobs:  # Forced tokens are never sampled, so they have none.
                raise FieldError(
                    "logprobs", "The option logprobs is not supported with response_format."
                )
            with blaming("response_format"):
                llm.require_schema(schema)
            options = replace(options, schema=schema)
        messages = [each.plain(index) for index, each in enumerate(self.messages)]
        with blaming("messages"):
            tokens = llm.prompter.encode(messages)
            llm.engine.info.require_prompt(tokens)
        return self._choices(tokens, options)


class TextRequest(_Common):
    default_max_tokens = 16

    prompt: str | Annotated[list[str], _FAIL_FAST] | _Tokens | Annotated[list[_Tokens], _FAIL_FAST]
    logprobs: int | None = Field(None, ge=0, le=20)

    @property
    def num_likeliest(self) -> int | None:
        return self.logprobs

    def prompts(self, llm: LLM) -> Prompts:
        options = self._options(llm, self.logprobs)
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        given: list[Any] = [self.prompt] if is_one else list(self.prompt)
        if len(given) * (self.n or 1) > MAX_CHOICES:
            raise FieldError("prompt", f"The prompts times n must be at most {MAX_CHOICES}.")
        prompts: Prompts = []
        for each in given:
            # The client writes the template itself, so turn markers in the text are meant.
            is_text = isinstance(each, str)
            with blaming("prompt"):
                tokens = llm.tokenizer.encode_text(each, has_markers=True) if is_text else each
                llm.engine.info.require_prompt(tokens)
            prompts += self._choices(tokens, options)
        return prompts
