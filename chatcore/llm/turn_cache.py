"""Tokenises a prompt turn by turn, so that a document and old turns are tokenised once."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cachetools import LRUCache, cachedmethod
from transformers import PreTrainedTokenizerBase

from chatcore.engine.protocol import Span

_MAX_TOKENS = 1_000_000


class TurnCache:
    """A hit is quicker than a miss, so each scope has entries of its own."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        added = tokenizer.added_tokens_decoder.values()
        self._tokenizer = tokenizer
        self._markers = _any_of([token.content for token in added if token.content.strip()])
        # Before one of these a tokenizer starts afresh, whatever came earlier.
        cuts = [
            token.content
            for token in added
            if token.special and not (token.lstrip or token.single_word or token.normalized)
        ]
        self._cuts = frozenset(cuts if tokenizer.is_fast else ())
        self._tokens: LRUCache[object, list[int]] = LRUCache(_MAX_TOKENS, lambda ids: len(ids) + 1)

    def holds_marker(self, text: str) -> bool:
        return self._markers.search(text) is not None

    def encode(self, prompt: str, scope: str, shared: Sequence[Span]) -> list[int]:
        """Every marker in `prompt` becomes a control token.

        A turn that starts in a `shared` span may be found in that span's scope, but is not put there.
        """
        starts = [
            found.start() for found in self._markers.finditer(prompt) if found[0] in self._cuts
        ]
        tokens: list[int] = []
        for start, end in zip([0, *starts], [*starts, len(prompt)], strict=True):
            turn = prompt[start:end]
            scopes = (span.scope for span in shared if span.end > len(tokens))
            holder = next((each for each in scopes if (turn, each) in self._tokens), scope)
            tokens += self._encode_turn(turn, holder)
        return tokens

    def clear(self) -> None:
        self._tokens.clear()

    @cachedmethod(lambda self: self._tokens)
    def _encode_turn(self, turn: str, _scope: str) -> list[int]:
        return self._tokenizer.encode(turn, add_special_tokens=False)


def _any_of(words: list[str]) -> re.Pattern[str]:
    """The longest wins, as in a tokenizer."""
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")
