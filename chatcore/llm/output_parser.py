"""Splits a model's output into its thinking and its text, as the output arrives."""

from __future__ import annotations

OPEN_THOUGHT, CLOSE_THOUGHT = "<think>", "</think>"
# Models have tokens of their own for these two tags. The others are Magistral's and Gemma 4's.
THOUGHT_TAGS = {
    **dict.fromkeys([OPEN_THOUGHT, "[THINK]", "<|channel>"], OPEN_THOUGHT),
    **dict.fromkeys([CLOSE_THOUGHT, "[/THINK]", "<channel|>"], CLOSE_THOUGHT),
}


class OutputParser:
    """`thinking` and `text` only ever grow, so whatever may be the start of a tag is held back."""

    def __init__(self, is_thinking: bool = False) -> None:
        """`is_thinking` says that the prompt has opened a thought already."""
        self.thinking = self.text = ""
        self._state = "thought" if is_thinking else "start"
        self._held = ""

    def push(self, piece: str) -> None:
        self._held += piece
        if self._state == "start":
            start = self._held.lstrip()
            if start.startswith(OPEN_THOUGHT):
                self._state, self._held = "thought", start.removeprefix(OPEN_THOUGHT)
            elif not OPEN_THOUGHT.startswith(start):
                self._state = "text"
        if self._state == "thought":
            self._take_thought()
        if self._state == "gap":
            self._held = self._held.lstrip("\n")
            self._state = "text" if self._held else "gap"
        if self._state == "text":
            self.text, self._held = self.text + self._held, ""

    def finish(self) -> None:
        """Release what was held back for a tag that never came."""
        if self._state == "thought":
            self.thinking += self._held.rstrip()
        else:
            self.text += self._held
        self._held = ""

    def _take_thought(self) -> None:
        held = self._held if self.thinking else self._held.lstrip()
        thought, closing, rest = held.partition(CLOSE_THOUGHT)
        if not closing and CLOSE_THOUGHT.startswith(held[(start := held.rfind("<")) :]):
            thought = held[:start]
        self.thinking += (thought := thought.rstrip())
        self._state, self._held = ("gap", rest) if closing else ("thought", held[len(thought) :])


def format_stored(thinking: str, text: str) -> str:
    """An empty thought goes before a text that would itself be taken for the end of one."""
    if thinking or f"\n{CLOSE_THOUGHT}" in text:
        return f"{OPEN_THOUGHT}\n{thinking}\n{CLOSE_THOUGHT}\n\n{text}"
    return text


def parse_stored(stored: str) -> OutputParser:
    """Release 0.1.0 stored a thought that the prompt had opened with only its closing tag."""
    before, closing, _ = stored.partition(f"\n{CLOSE_THOUGHT}")
    parser = OutputParser(is_thinking=bool(closing) and OPEN_THOUGHT not in before)
    parser.push(stored)
    parser.finish()
    return parser
