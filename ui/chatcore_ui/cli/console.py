"""Everything but results goes to standard error."""

import io
import sys

from rich.console import Console

from chatcore.app.choosing import Notices

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def warn(text: str | None) -> None:
    if text:
        console.print(f"Warning: {text}", style="bold yellow")


def keep_every_character() -> None:
    """Files and pipes get UTF-8. On Windows they would get a code page that lacks most scripts."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


TERMINAL = Notices(console.print, warn)
