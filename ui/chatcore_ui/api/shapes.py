"""How a choice looks in a chat completion, and in a text completion."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from fastapi.concurrency import run_in_threadpool

from chatcore.chat.completions import Output
from chatcore.engine.protocol import Token
from chatcore.library.library import Library
from chatcore.llm.tools import ToolCall
from chatcore_ui.api import annotations as citing

Json = dict[str, object]


class Written(NamedTuple):
    """An output at one moment."""

    calls: tuple[ToolCall, ...] = ()
    text: str = ""
    thinking: str = ""

    @classmethod
    def of(cls, output: Output) -> Written:
        """The later parts are read first, so that all before a part that has begun is whole."""
        return cls(tuple(output.calls), output.text, output.thinking)


class _Shape:
    def __init__(self, library: Library, num_likeliest: int | None, files_url: str) -> None:
        self._tokens = None if num_likeliest is None else library.llm.tokenizer.token_table()
        self._num_likeliest = num_likeliest or 0
        self._library = library
        self._files_url = files_url

    def _bytes(self, token: int) -> bytes:
        assert self._tokens
        return self._tokens.decode_bytes([token]) if token < self._tokens.vocab_size else b""

    def _name(self, token: int) -> str:
        return self._bytes(token).decode(errors="backslashreplace")

    def _likeliest(self, token: Token) -> list[tuple[int, float]]:
        ranked = sorted((token.scores or {}).items(), key=lambda pair: -pair[1])
        return ranked[: self._num_likeliest]


class ChatShape(_Shape):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    first_piece: ClassVar[Json] = {"delta": {"role": "assistant", "content": ""}}

    def written(self, output: Output) -> Written:
        return Written.of(output)

    async def whole(self, output: Output) -> Json:
        message = {"role": "assistant", **_content(output.text, output.thinking), "refusal": None}
        if calls := output.calls:
            message |= {"content": output.text or None, "tool_calls": list(map(_call, calls))}
        return {"message": message | await self._cited(output)}

    def piece(self, before: Written, now: Written) -> Json:
        delta = _content(now.text[len(before.text) :], now.thinking[len(before.thinking) :])
        calls: list[Json] = []
        for index, call in enumerate(now.calls):
            if index >= len(before.calls):
                calls.append({"index": index} | _call(call))
            elif added := call.arguments[len(before.calls[index].arguments) :]:
                calls.append({"index": index, "function": {"arguments": added}})
        return {"delta": delta | {"tool_calls": calls} if calls else delta}

    async def last_piece(self, output: Output) -> Json:
        return {"delta": {"content": ""} | await self._cited(output)}

    async def _cited(self, output: Output) -> Json:
        if not output.evidence:
            return {}
        cited = await run_in_threadpool(self._library.cite_evidence, output.evidence)
        return citing.for_chat(cited, output.text, self._files_url)

    def logprobs(self, tokens: list[Token], start: int) -> Json | None:
        if not self._tokens:
            return None
        content = [
            self._entry(each.id, _score(each))
            | {"top_logprobs": [self._entry(*pair) for pair in self._likeliest(each)]}
            for each in tokens[start:]
        ]
        return {"content": content, "refusal": None}

    def _entry(self, token: int, score: float) -> Json:
        return {"token": self._name(token), "logprob": score, "bytes": list(self._bytes(token))}


class TextShape(_Shape):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    first_piece: ClassVar[Json] = {"text": ""}

    def written(self, output: Output) -> Written:
        """The caller has written the template, and so gets the output with its tags."""
        return Written(text=output.output)

    async def whole(self, output: Output) -> Json:
        return {"text": output.output}

    def piece(self, before: Written, now: Written) -> Json:
        return {"text": now.text[len(before.text) :]}

    async def last_piece(self, _output: Output) -> Json:
        return {"text": ""}

    def logprobs(self, tokens: list[Token], start: int) -> Json | None:
        if not self._tokens:
            return None
        written = b"".join(self._bytes(each.id) for each in tokens[:start])
        offsets, new = [], tokens[start:]
        for each in new:
            offsets.append(len(written.decode(errors="ignore")))
            written += self._bytes(each.id)
        return {
            "tokens": [self._name(each.id) for each in new],
            "token_logprobs": [_score(each) for each in new],
            "top_logprobs": [
                {self._name(token): score for token, score in (each.scores or {}).items()}
                for each in new
            ],
            "text_offset": offsets,
        }


def _content(text: str, thinking: str) -> Json:
    return {"content": text, "reasoning_content": thinking} if thinking else {"content": text}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _score(token: Token) -> float:
    assert token.scores
    return token.scores[token.id]
