"""The `chatcore` command. Commands import torch only once they run, so `--help` is quick."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from chatcore.errors import ChatcoreError
from chatcore_ui.cli.ask import ask
from chatcore_ui.cli.backups import backup, recover, restore
from chatcore_ui.cli.batches import classify, extract
from chatcore_ui.cli.bench import bench
from chatcore_ui.cli.cache import cache
from chatcore_ui.cli.console import console, keep_every_character
from chatcore_ui.cli.help_text import Command, Group
from chatcore_ui.cli.info import info
from chatcore_ui.cli.models import models
from chatcore_ui.cli.serve import serve
from chatcore_ui.cli.text import text
from chatcore_ui.cli.users import users

app = typer.Typer(
    cls=Group,
    help="Local chat and document Q&A in which a document is read once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def show_version(
    wanted: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if wanted:
        print(f"chatcore {version('chatcore')}")
        raise typer.Exit


for command in (serve, ask, classify, extract, text, bench, backup, restore, recover, cache, info):
    app.command(cls=Command)(command)
app.add_typer(models, name="models")
app.add_typer(users, name="users")


def main(args: list[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    keep_every_character()
    try:
        app(args, prog_name="chatcore")
    except ChatcoreError as error:
        console.print(f"Error: {error}", style="bold red")
        sys.exit(1)
