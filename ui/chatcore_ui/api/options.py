"""The fields that all requests for a generation share: sampling, limits and a schema."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, Json

from chatcore.engine.protocol import Sampling, Scoring
from chatcore.llm.assistant_turn import leniently
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore_ui.api.bodies import FAIL_FAST
from chatcore_ui.api.errors import FieldError, blaming

MAX_CHOICES = 128
_MAX_STOP_STRINGS = 64
_MAX_STOP_CHARACTERS = 1000
# Options that would change the answer but are not implemented, with the values that ask nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("tools", "functions", "stop_token_ids", "bad_words", "documents"), ([],)),
    **dict.fromkeys(("logits_processors", "context_management"), ([],)),
    **dict.fromkeys(("min_tokens", "mirostat", "dry_multiplier", "xtc_probability"), (0,)),
    **dict.fromkeys(("best_of", "typical_p", "length_penalty"), (1,)),
    **dict.fromkeys(("echo", "use_beam_search", "include_stop_str_in_output"), (False,)),
    **dict.fromkeys(("background", "continue_final_message"), (False,)),
    **dict.fromkeys(("audio", "web_search_options", "conversation", "chat_template"), ()),
    **dict.fromkeys(("guided_choice", "guided_regex", "guided_grammar", "structural_tag"), ()),
    **dict.fromkeys(("allowed_token_ids", "truncate_prompt_tokens", "prompt"), ()),
    **dict.fromkeys(("suffix", "grammar"), ("",)),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "skip_special_tokens": (True,),
    "truncation": ("disabled",),
}
Schema = dict[str, Any]


class JsonSchema(BaseModel):
    body: Schema = Field({}, alias="schema")
    strict: bool | None = None


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    body: Schema | None = Field(None, alias="schema")  # This is where llama.cpp has it.

    def required_schema(self) -> Schema | None:
        if self.type != "text" and self.body is not None:
            return leniently(self.body)
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise FieldError("response_format", "response_format lacks its json_schema.")
        body = self.json_schema.body
        return body if self.json_schema.strict else leniently(body)


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="allow")

    body: Schema | Json[Schema] | None = Field(None, alias="json")
    json_object: bool | None = None


class Common(BaseModel):
    model_config = ConfigDict(extra="allow")
    default_max_tokens: ClassVar[int | None] = None
    format_field: ClassVar[str] = "response_format"

    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = Field(None, validation_alias=AliasChoices("max_tokens", "n_predict"))
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    stop: str | Annotated[list[str], FAIL_FAST] | None = None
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
    response_format: ResponseFormat | None = None
    # These are vLLM's and llama.cpp's names for a schema.
    structured_outputs: _StructuredOutputs | None = None
    guided_json: Schema | Json[Schema] | None = None
    json_schema: Schema | None = None

    def generation_options(self, llm: LLM, num_likeliest: int | None = None) -> GenerationOptions:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in (None, *_UNSUPPORTED[name]):
                raise unsupported(name)
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(stop) > _MAX_STOP_STRINGS or any(len(text) > _MAX_STOP_CHARACTERS for text in stop):
            raise FieldError(
                "stop",
                f"stop takes at most {_MAX_STOP_STRINGS} strings "
                f"of {_MAX_STOP_CHARACTERS} characters.",
            )
        # Forced tokens are never sampled, so they have no logprobs.
        if (schema := self._schema(llm)) is not None and num_likeliest is not None:
            raise unsupported("logprobs", " with a schema")
        return GenerationOptions(
            max_tokens=self._limit(),
            sampling=self._sampling(llm),
            stop=tuple(filter(None, stop)),
            ignore_eos=bool(self.ignore_eos),
            scoring=None if num_likeliest is None else Scoring(num_likeliest),
            schema=schema,
        )

    def _limit(self) -> int | None:
        for name in ("max_output_tokens", "max_completion_tokens", "max_tokens"):
            if (limit := getattr(self, name)) is not None:
                if limit < 1 and limit != -1:
                    raise FieldError(name, f"{name} must be 1 or more, or -1 for no limit.")
                return None if limit == -1 else limit
        return self.default_max_tokens

    def _sampling(self, llm: LLM) -> Sampling:
        given = self.model_dump(include=set(Sampling.__dataclass_fields__), exclude_none=True)
        if self.top_k == -1:  # Other servers use -1 to turn it off.
            given["top_k"] = 0
        sampling = replace(Sampling(temperature=1.0), **llm.recommended_sampling)
        for name, value in given.items():
            with blaming(name):
                sampling = replace(sampling, **{name: value})
        return sampling

    def _schema(self, llm: LLM) -> Schema | None:
        outputs = self.structured_outputs or _StructuredOutputs(json=None)
        for name, value in (outputs.model_extra or {}).items():
            if value and not name.startswith("disable_"):
                raise unsupported(f"structured_outputs.{name}")
        given = {
            "structured_outputs": {"type": "object"} if outputs.json_object else outputs.body,
            "guided_json": self.guided_json,
            "json_schema": self.json_schema,
        }
        schemas = {name: leniently(each) for name, each in given.items() if each is not None}
        if self.response_format and (own := self.response_format.required_schema()) is not None:
            schemas[self.format_field] = own
        for name, schema in schemas.items():
            if len(schemas) > 1:
                raise FieldError(name, f"Give only one of {' and '.join(schemas)}.")
            with blaming(name):
                llm.require_schema(schema)
        return next(iter(schemas.values()), None)


def unsupported(name: str, when: str = "") -> FieldError:
    return FieldError(name, f"The option {name} is not supported{when}.")
