"""Messages to token ids, and token ids to text, from any thread."""

from __future__ import annotations

import copy
import threading
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jinja2 import TemplateError
from transformers import AutoTokenizer

from chatcore.errors import ModelError, RequestError, TooLongError

# A longer prompt takes seconds to tokenise, so its start is tried first.
_QUICK_CHARACTERS = 1_000_000
# A date in the preamble would make every cached prompt stale at midnight.
_NO_DATE = "{% macro strftime_now(format) %}unknown{% endmacro +%}"


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


class Tokenizer:
    def __init__(self, folder: Path, window: int) -> None:
        if not any(
            next(folder.glob(name), None) for name in ("tokenizer.json", "*.model", "vocab.json")
        ):
            raise ModelError(
                "The model has no tokenizer: no tokenizer.json or SentencePiece model."
            )
        try:
            self._encoder: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise ModelError(f"The model's tokenizer cannot be read: {error}") from error
        if not self._encoder.chat_template:
            raise ModelError("The model has no chat template. Choose an instruction-tuned model.")
        self._template = _NO_DATE + self._encoder.get_chat_template()
        self._window = window
        # Encoding changes a tokenizer's state, so it takes turns. Decoding has its own copy, so
        # that a long document never holds up a stream.
        self._lock = threading.Lock()
        self._decoder: Any = copy.deepcopy(self._encoder)
        self.end_tokens = frozenset({self._encoder.eos_token_id} - {None})

    def encode_chat(self, messages: list[Message]) -> list[int]:
        """The prompt for the next answer. Turn markers in the messages stay text."""
        conversation = [{"role": role, "content": _whole(content)} for role, content in messages]
        with self._lock:
            self._refuse_far_too_long("".join(message["content"] for message in conversation))
            try:
                tokens: list[int] = self._encoder.apply_chat_template(
                    conversation,
                    chat_template=self._template,
                    add_generation_prompt=True,
                    return_dict=False,
                    sanitize_control_tokens=True,
                    tokenizer_kwargs={"verbose": False},
                    enable_thinking=False,
                )
            except (TemplateError, ValueError) as error:
                raise RequestError(
                    f"The model's chat template refused the messages: {error}"
                ) from error
        return tokens

    def decode(self, tokens: list[int]) -> str:
        text: str = self._decoder.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def _refuse_far_too_long(self, text: str) -> None:
        if len(text) <= _QUICK_CHARACTERS:
            return
        sample = text[: max(_QUICK_CHARACTERS // 4, 8 * self._window)]
        count = len(self._encoder.encode(sample, verbose=False))
        if count > self._window:
            raise TooLongError(
                f"The prompt has about {count * len(text) // len(sample)} tokens, "
                f"but the model's window holds {self._window}."
            )


def _whole(text: str) -> str:
    """JSON can carry half of a surrogate pair, which tokenizers reject."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
