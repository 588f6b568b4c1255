"""Guesses a sequence's next tokens by prompt lookup: what followed its last few the time before."""

from __future__ import annotations

MAX_DRAFT_TOKENS = 15
# How often the next token is right after a match of 1, 2, 3, ... tokens, until experience differs.
_PRIOR_CHANCES = (0.1, 0.25, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.8, 0.8, 0.9)
_LEARNING_RATE = 0.1
_NEARBY_TOKENS = 60


class Drafter:
    """It learns from its own sequence alone, so its speed tells nothing of anyone else's text."""

    def __init__(self) -> None:
        # One character a token: str.rfind scans a document in microseconds, and needs no index.
        self._text = ""
        self._source = 0  # Where the match goes on
        self._length = 0
        self._last_copied = 0  # Where the latest match of several tokens had got to
        self._chances = list(_PRIOR_CHANCES)

    def guess(self, tokens: list[int], least_chance: float, limit: int) -> list[int]:
        """As many as are likely enough to be right. `tokens` only ever grows between calls."""
        self._catch_up(tokens)
        draft: list[int] = []
        chance = 1.0
        while self._length and len(draft) < min(limit, MAX_DRAFT_TOKENS):
            chance *= self._chances[self._rank(self._length + len(draft))]
            if chance < least_chance:
                break
            # A match that runs into the end of the text repeats itself.
            draft.append(tokens[self._source + len(draft) % (len(tokens) - self._source)])
        return draft

    def _catch_up(self, tokens: list[int]) -> None:
        known = len(self._text)
        self._text += "".join(map(chr, tokens[known:]))
        for token in tokens[known:]:
            if not self._length:
                break
            if self._length > 1:
                self._last_copied = self._source
            is_right, rank = tokens[self._source] == token, self._rank(self._length)
            self._chances[rank] += _LEARNING_RATE * (is_right - self._chances[rank])
            self._source, self._length = self._source + 1, self._length + 1 if is_right else 0
        if not self._length:
            self._find_longest_match()

    def _find_longest_match(self) -> None:
        """Of equally long ones the latest, unless one lies just after what was last copied.

        A rewrite goes through its source in order.
        """
        end = last = len(self._text) - 1
        for length in range(1, len(_PRIOR_CHANCES) + 1):
            start = self._text.rfind(self._text[-length:], 0, end)
            if start < 0:
                break
            self._length = length
            self._source = end = start + length
        if self._length and self._last_copied:
            first, stop = (
                max(0, self._last_copied - self._length),
                self._last_copied + _NEARBY_TOKENS,
            )
            start = self._text.find(self._text[-self._length :], first, min(stop, last))
            if start >= 0:
                self._source = start + self._length

    def _rank(self, length: int) -> int:
        return min(length, len(self._chances)) - 1
