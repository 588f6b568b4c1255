"""Holds an answer to a JSON schema while it is written, by llguidance."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from chatcore.errors import RequestError

# The engine must import without llguidance, which only a request with a schema needs.
if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

MAX_SCHEMA_CHARACTERS = 100_000
_MAX_REPEATS = 40  # A small model can go on with zeros, or spaces in a string, for ever.
_MAX_DIGITS = 100  # It can go on with other digits too.
_MAX_FORCED = 256  # One step computes at most this many forced tokens.
_MAX_COMPILED = 32
# With free white space a model can write nothing else, for ever.
_LAYOUT: Any = {
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "item_separator": ", ",
    "key_separator": ": ",
}


class Grammars:
    def __init__(self, token_table: Callable[[], LLTokenizer]) -> None:
        self._token_table = token_table
        self._compiled = lru_cache(_MAX_COMPILED)(self._compile)

    def constrain(self, schema: dict[str, Any], scope: str) -> Constraint:
        """Raises RequestError if the schema cannot be used."""
        try:
            own = {key: each for key, each in schema.items() if key != "x-guidance"}
            if len(json.dumps(own)) > MAX_SCHEMA_CHARACTERS:
                raise ValueError(f"it is longer than {MAX_SCHEMA_CHARACTERS:,} characters")
            matcher = self._compiled(json.dumps(schema), scope)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"The schema cannot be used: {error}.") from error
        return Constraint(matcher.deep_copy(), self._token_table())

    def _compile(self, schema: str, _scope: str) -> LLMatcher:
        """The scope is a part of the cache's key, so that no timing reveals another's schema."""
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(schema, overrides=_LAYOUT)
        matcher = LLMatcher(self._token_table(), grammar, log_level=0)
        (trial := matcher.deep_copy()).compute_bitmask()  # Some faults show only in use.
        if trial.is_error():
            raise ValueError(trial.get_error().strip().partition("\n")[0])
        return matcher


class Constraint:
    """One answer's place in its grammar. Once that is complete or has failed, it forces the end."""

    def __init__(self, matcher: LLMatcher, table: LLTokenizer) -> None:
        self._matcher = matcher
        self._table = table
        self._end_token = end_token = table.eos_token
        self._num_digits = 0
        self._last_token, self._num_repeats = end_token, 0

    @property
    def error(self) -> str:
        return self._matcher.get_error().strip().partition("\n")[0]

    def allowed(self, num_tokens: int) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        mask = np.unpackbits(bits, count=num_tokens, bitorder="little").view(bool)
        mask[self._end_token] |= self._matcher.is_stopped()
        if self._num_repeats >= _MAX_REPEATS and mask.sum() > 1:
            mask[self._last_token] = False
        if self._num_digits >= _MAX_DIGITS:
            digits = [it for it in np.flatnonzero(mask).tolist() if self._is_digits(it)]
            mask[digits] = len(digits) == mask.sum()
        return mask

    def advance(self, token: int) -> list[int]:
        """Take a sampled token, and return those that must follow it."""
        self._matcher.consume_token(token)
        forced = self.take_forced()
        self._num_repeats = self._num_repeats + 1 if token == self._last_token and not forced else 1
        self._last_token = token
        self._num_digits = self._num_digits + 1 if self._is_digits(token) and not forced else 0
        return [*forced, self._end_token] if self._matcher.is_stopped() else forced

    def skip(self, written: tuple[int, ...]) -> None:
        if written:
            self._matcher.consume_tokens(list(written))

    def take_forced(self) -> list[int]:
        forced = (
            [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()[:_MAX_FORCED]
        )
        if forced:
            self._matcher.consume_tokens(forced)
        return forced

    def _is_digits(self, token: int) -> bool:
        return token < self._table.vocab_size and self._table.decode_bytes([token]).isdigit()
