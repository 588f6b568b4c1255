"""Everything but results goes to standard error."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from chatcore.settings import Settings

if TYPE_CHECKING:
    from chatcore.chat.assistant import Assistant

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def warn(text: str | None) -> None:
    if text:
        console.print(f"Warning: {text}", style="bold yellow")


def load_assistant(settings: Settings) -> Assistant:
    console.print(f"Loading {settings.model}")
    from chatcore.chat.assistant import Assistant

    assistant = Assistant(settings)
    warn(assistant.warning)
    return assistant
