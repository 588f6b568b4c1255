"""Everything but results goes to standard error."""

from rich.console import Console

from chatcore.app.choosing import Notices

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def warn(text: str | None) -> None:
    if text:
        console.print(f"Warning: {text}", style="bold yellow")


TERMINAL = Notices(console.print, warn)
