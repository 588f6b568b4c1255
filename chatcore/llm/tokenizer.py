"""Messages to token ids, and token ids to text, from any thread."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from chatcore.engine.protocol import Span
from chatcore.errors import ModelError, RequestError, TooLongError
from chatcore.llm.output_parser import THOUGHT_TAGS
from chatcore.llm.template import Message, Template
from chatcore.llm.tools import Tool
from chatcore.model.fingerprint import hash_files, tokenizer_files
from chatcore.text import well_formed

if TYPE_CHECKING:
    from llguidance import LLTokenizer

# A longer prompt takes seconds to tokenise, so its start is tried first.
_QUICK_CHARACTERS = 1_000_000
# The role, and perhaps an empty thought, stand between a turn marker and an answer.
_MAX_HEADER_TOKENS = 32
_TEXTS_A_TURN = 64  # Counting a long document must not hold up other prompts.


class Tokenizer:
    def __init__(self, folder: Path, window: int, end_tokens: frozenset[int] = frozenset()) -> None:
        if not tokenizer_files(folder):
            raise ModelError(
                "The model has no tokenizer: no tokenizer.json or SentencePiece model."
            )
        try:
            self._encoder: Any = AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, fix_mistral_regex=True
            )
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise ModelError(f"The model's tokenizer cannot be read: {error}") from error
        # The engine checks lengths; this only silences transformers' warning.
        self._encoder.model_max_length = sys.maxsize
        self._template = Template(self._encoder)
        self.can_think, self.has_thinking = self._template.can_think, self._template.has_thinking
        self.call_syntax = self._template.call_syntax
        self.template_reads = self._template.reads
        self._window = window
        self._token_table: LLTokenizer | None = None
        # Encoding changes a tokenizer's state, so it takes turns. Decoding has its own copy, so
        # that a long document never holds up a stream.
        self._lock = threading.Lock()
        self._decoder: Any = copy.deepcopy(self._encoder)
        added = self._encoder.added_tokens_decoder
        self._controls = frozenset(index for index, token in added.items() if token.special)
        self.marker_ids = {it.content: index for index, it in added.items()}
        self._tags = {
            index: it.content for index, it in added.items() if it.content in THOUGHT_TAGS
        }
        self.fingerprint = hash_files(tokenizer_files(folder)).hex()
        self.end_tokens = end_tokens | ({self._encoder.eos_token_id} - {None})

    def encode_chat(
        self,
        messages: list[Message],
        scope: str = "",
        thinks: bool = False,
        tools: Sequence[Tool] = (),
        shared: Sequence[Span] = (),
    ) -> list[int]:
        """Build the prompt for the next answer. Only earlier ones in its scopes make it quicker."""
        with self._lock:
            calls = (call.arguments for message in messages for call in message.calls)
            self._refuse_far_too_long([*(m.content for m in messages), *calls, *map(str, tools)])
            tokens = self._template.encode(messages, scope, thinks, tools, shared)
            written = [m for m in messages if m.tokens and self._controls.isdisjoint(m.tokens)]
            return self._restore_written(tokens, written) if written else tokens

    def encode_text(self, text: str, has_markers: bool = False) -> list[int]:
        """Encode a prompt with no template. Turn markers in it stay text, unless they are meant."""
        with self._lock:
            self._refuse_far_too_long([text])
            tokens = self._encoder.encode(well_formed(text), split_special_tokens=not has_markers)
        # The tokenizer adds BOS even where the client's own template has put one.
        is_doubled = tokens[:2] == [self._encoder.bos_token_id] * 2
        return tokens[is_doubled:]

    def encode_piece(self, text: str) -> list[int]:
        """Encode words that go on from a prompt, with no control token before or in them."""
        if not text:
            return []
        with self._lock:
            self._refuse_far_too_long([text])
            return self._encoder.encode(
                well_formed(text), add_special_tokens=False, split_special_tokens=True
            )

    def token_table(self) -> LLTokenizer:
        """Each token's bytes, as llguidance needs them. The first call takes most of a second."""
        import llguidance.hf

        with self._lock:
            try:
                self._token_table = self._token_table or llguidance.hf.from_tokenizer(
                    self._decoder, eos_token=sorted(self.end_tokens)
                )
            except ValueError as error:
                raise RequestError(f"This model's tokenizer cannot do this: {error}") from error
            return self._token_table

    def count(self, texts: list[str]) -> list[int]:
        """Count the tokens of each text."""
        counts: list[int] = []
        for start in range(0, len(texts), _TEXTS_A_TURN):
            with self._lock:
                encoded = self._encoder(
                    texts[start : start + _TEXTS_A_TURN],
                    add_special_tokens=False,
                    split_special_tokens=True,
                    return_attention_mask=False,
                )
            counts += map(len, encoded["input_ids"])
        return counts

    def forget(self) -> None:
        """Drop the turns that are kept for speed, since some of them have been deleted."""
        with self._lock:
            self._template.turns.clear()

    def decode(self, tokens: list[int]) -> str:
        """Control tokens are left out, but for the tags of a thought, which get their usual form."""
        if self._tags.keys().isdisjoint(tokens):
            return _decode(self._decoder, tokens)
        return "".join(
            "".join(THOUGHT_TAGS[self._tags[each]] for each in run)
            if is_tag
            else _decode(self._decoder, list(run))
            for is_tag, run in groupby(tokens, self._tags.__contains__)
        )

    def _restore_written(self, tokens: list[int], written: list[Message]) -> list[int]:
        """End each answer's turn with the tokens whose KV is cached, if they spell the same."""
        prompt: list[int] = []
        for is_control, run in groupby(tokens, self._controls.__contains__):
            turn = list(run)
            text = "" if is_control else _decode(self._encoder, turn)
            found = (index for index, m in enumerate(written) if text.endswith(m.content))
            if text and (index := next(found, None)) is not None:
                headers = range(_MAX_HEADER_TOKENS)
                spellings = ([*turn[:length], *written[index].tokens] for length in headers)
                same = next((s for s in spellings if _decode(self._encoder, s) == text), None)
                if same:
                    turn, written = same, written[index + 1 :]
            prompt += turn
        return prompt

    def _refuse_far_too_long(self, texts: list[str]) -> None:
        if sum(map(len, texts)) <= _QUICK_CHARACTERS:
            return
        text = "".join(texts)
        sample = text[: max(_QUICK_CHARACTERS // 4, 8 * self._window)]
        count = len(self._encoder.encode(well_formed(sample)))
        if count > self._window:
            raise TooLongError(
                f"The prompt has about {count * len(text) // len(sample)} tokens, "
                f"but the model's window holds {self._window}."
            )


def _decode(tokenizer: PreTrainedTokenizerBase, tokens: list[int]) -> str:
    return str(
        tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    )
