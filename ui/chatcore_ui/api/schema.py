"""The body of a chat completion request."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from chatcore.chat.assistant import AnswerOptions
from chatcore.engine.request import Sampling
from chatcore.errors import RequestError
from chatcore.model.tokenizer import Message

_MAX_STOP_STRINGS = 64
_MAX_STOP_CHARACTERS = 1000
# Options that would change the answer but are not implemented, with the values that ask nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
    **dict.fromkeys(("grammar", "guided_choice", "guided_json", "guided_regex", "json_schema"), ()),
}


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]

    def plain(self) -> Message:
        content = self.content
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        return Message("system" if self.role == "developer" else self.role, text)


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = None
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

    def options(self) -> AnswerOptions:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in (None, *_UNSUPPORTED[name]):
                raise RequestError(f"The option {name} is not supported.")
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(stop) > _MAX_STOP_STRINGS or any(len(text) > _MAX_STOP_CHARACTERS for text in stop):
            raise RequestError(
                f"stop takes at most {_MAX_STOP_STRINGS} strings "
                f"of {_MAX_STOP_CHARACTERS} characters."
            )
        sampling: dict[str, Any] = {"temperature": 1.0}
        sampling |= self.model_dump(include=set(Sampling.__dataclass_fields__), exclude_none=True)
        if self.top_k == -1:  # Other servers' word for "off"
            del sampling["top_k"]
        return AnswerOptions(
            max_tokens=self.max_completion_tokens or self.max_tokens,
            sampling=Sampling(**sampling),
            stop=tuple(filter(None, stop)),
            ignore_eos=bool(self.ignore_eos),
        )
