"""A model's chat template, kept from changing or dropping what users wrote."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from transformers import PreTrainedTokenizerBase

from chatcore.errors import ModelError, RequestError
from chatcore.llm.turn_cache import TurnCache
from chatcore.text import well_formed

# SmolLM3's template obeys these anywhere in a system message, and cuts them out of it. A Unicode
# noncharacter hides them from the template, and is removed from its output.
_COMMAND = re.compile(r"(?<!<)/(?=think|no_think|system_override)")
_VEIL = "\ufdd0"
_START = (
    # A date in the preamble would make every cached prompt stale at midnight.
    "{% macro strftime_now(format) %}unknown{% endmacro %}"
    f"{{% filter replace('{_VEIL}', '') +%}}"
)
_END = "{%+ endfilter %}"


class Template:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        try:
            # Jinja drops a template's last newline.
            self._source = _START + tokenizer.get_chat_template().removesuffix("\n") + _END
        except ValueError as error:
            raise ModelError(
                "The model has no chat template. Choose an instruction-tuned model."
            ) from error
        self._tokenizer = tokenizer
        self.turns = TurnCache(tokenizer)
        self._keeps_system = self._turns_shown("system", "user", "assistant", "user")[:1] == [0]
        self._keeps_late_system = self._keeps_system and 1 in self._turns_shown("user", "system")
        self._must_alternate = not self._turns_shown("user", "user")
        self.can_think = self._only_ends_differently_to_think()

    def encode(self, messages: Iterable[tuple[str, str]], scope: str, thinks: bool) -> list[int]:
        """Turn markers in the messages stay text."""
        conversation: list[dict[str, str]] = []
        for role, content in messages:
            # A veil that a user typed could hide a turn marker until it is too late.
            text = well_formed(content).replace(_VEIL, "")
            if role == "system":
                text = _COMMAND.sub(f"/{_VEIL}", text)
                if [message["role"] for message in conversation] == ["system"]:
                    text = f"{conversation.pop()['content']}\n\n{text}"
                elif conversation and not self._keeps_late_system:
                    role = "user"
            conversation.append({"role": role, "content": text})
        if conversation and conversation[0]["role"] == "system" and not self._keeps_system:
            conversation[0]["role"] = "user"
        if self._must_alternate:
            conversation = _alternating(conversation)
        options: dict[str, Any] = {"enable_thinking": thinks and self.can_think}
        if not any(self.turns.holds_marker(message["content"]) for message in conversation):
            return self.turns.encode(
                str(self._apply(conversation, options | {"tokenize": False})), scope
            )
        options |= {"return_dict": False, "sanitize_control_tokens": True}
        return cast(list[int], self._apply(conversation, options))

    def _turns_shown(self, *roles: str) -> list[int]:
        """Some templates refuse such turns, and show none. Mistral's moves the system text to the end."""
        probe = [{"role": role, "content": f"TURN {n}"} for n, role in enumerate(roles)]
        try:
            shown = str(self._apply(probe, {"tokenize": False}))
        except RequestError:
            return []
        return list(map(int, re.findall(r"TURN (\d)", shown)))

    def _only_ends_differently_to_think(self) -> bool:
        """A template that changes its preamble instead would have every document read twice."""
        probe = [{"role": "user", "content": "a"}]
        try:
            plain, thinking = (
                str(self._apply(probe, {"tokenize": False, "enable_thinking": thinks}))
                for thinks in (False, True)
            )
        except RequestError:
            return False
        return plain != thinking and plain.startswith(thinking)

    def _apply(self, conversation: list[dict[str, str]], options: dict[str, Any]) -> object:
        options = {"enable_thinking": False, **options}
        try:
            return self._tokenizer.apply_chat_template(
                conversation,
                chat_template=self._source,
                add_generation_prompt=True,
                **options,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise RequestError(
                f"The model's chat template refused the messages: {error}"
            ) from error


def _alternating(conversation: list[dict[str, str]]) -> list[dict[str, str]]:
    """Join neighbours of one role, and let the user begin."""
    joined = [
        {"role": role, "content": "\n\n".join(message["content"] for message in run)}
        for role, run in groupby(conversation, itemgetter("role"))
    ]
    first = next((n for n, message in enumerate(joined) if message["role"] != "system"), None)
    if first is not None and joined[first]["role"] == "assistant":
        joined.insert(first, {"role": "user", "content": ""})
    return joined
