"""Turns tokens into text as they arrive, in pieces that are never taken back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os.path import commonprefix

_BROKEN = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """Holds back an unfinished character, and whatever may be the start of a stop string."""

    def __init__(self, decode: Callable[[list[int]], str], stop: Sequence[str] = ()) -> None:
        self._decode = decode
        self._stop = stop
        self._held = ""
        # A token's text depends on the one before it (SentencePiece drops a leading space), so
        # the last finished tokens are decoded again with the new ones.
        self._context: list[int] = []
        self._pending: list[int] = []
        self._seen = ""
        self.is_stopped = False
        self.stopped_by = ""

    def push(self, token: int) -> str:
        self._held += self._new_text(token)
        found = [(index, stop) for stop in self._stop if (index := self._held.find(stop)) >= 0]
        if found:
            self.is_stopped = True
            end, self.stopped_by = min(found)
            self._held = self._held[:end]
            return self.flush()
        end = self._safe_length()
        piece, self._held = self._held[:end], self._held[end:]
        return piece

    def flush(self) -> str:
        """The rest of the text. A character that the last token left unfinished is dropped."""
        piece, self._held = self._held, ""
        return piece

    def _new_text(self, token: int) -> str:
        self._pending.append(token)
        text = self._decode(self._context + self._pending)
        whole = text.rstrip(_BROKEN)
        # One bad byte makes SentencePiece blank out its whole run of bytes, sent ones included.
        new = whole[len(commonprefix([whole, self._seen])) :]  # noqa: RUF071 (not paths)
        if new and whole == text:
            self._context, self._pending = self._pending, []
            self._seen = self._decode(self._context)
        elif new:
            self._seen = whole
        return new

    def _safe_length(self) -> int:
        longest = max(map(len, self._stop), default=0)
        for start in range(max(0, len(self._held) - longest), len(self._held)):
            if any(stop.startswith(self._held[start:]) for stop in self._stop):
                return start
        return len(self._held)
