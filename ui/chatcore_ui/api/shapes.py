"""How a choice looks in a chat completion, and in a text completion."""

from __future__ import annotations

from chatcore.engine.protocol import Token
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM

Json = dict[str, object]


class _Shape:
    def __init__(self, llm: LLM, num_likeliest: int | None) -> None:
        self._tokens = None if num_likeliest is None else llm.tokenizer.token_table()
        self._num_likeliest = num_likeliest or 0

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

    def texts(self, generation: Generation) -> tuple[str, str]:
        return generation.text, generation.thinking

    def whole(self, generation: Generation) -> Json:
        content = _content(generation.text, generation.thinking)
        return {"message": {"role": "assistant", **content, "refusal": None}}

    def piece(self, text: str = "", thinking: str = "", is_first: bool = False) -> Json:
        return {"delta": ({"role": "assistant"} if is_first else {}) | _content(text, thinking)}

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

    def texts(self, generation: Generation) -> tuple[str, str]:
        """The caller has written the template, and so gets the output with its tags."""
        return generation.output, ""

    def whole(self, generation: Generation) -> Json:
        return self.piece(generation.output)

    def piece(self, text: str = "", thinking: str = "", is_first: bool = False) -> Json:
        return {"text": text}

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


def _score(token: Token) -> float:
    assert token.scores
    return token.scores[token.id]
