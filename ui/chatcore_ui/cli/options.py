"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from chatcore.machine import default_data_dir
from chatcore.sizes import parse_size

DEFAULT_DATA_DIR = default_data_dir()
_USERS_IN_A_ROOM = 20


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def expected_users(users: int | None, lan: bool) -> int:
    return users or (_USERS_IN_A_ROOM if lan else 1)


def size_option(envvar: str, text: str, default: str = "set by the machine") -> object:
    return typer.Option(
        envvar=envvar, parser=_size, metavar="SIZE", help=text, show_default=default
    )


PasswordOption = Annotated[
    str, typer.Option(envvar="CHATCORE_PASSWORD", help="For an encrypted PDF.", show_default=False)
]
LanOption = Annotated[
    bool, typer.Option("--lan", envvar="CHATCORE_LAN", help="Serve the network, with accounts.")
]
UsersOption = Annotated[
    int | None,
    typer.Option(
        envvar="CHATCORE_USERS",
        min=1,
        max=10_000,
        help="How many people to allow for when choosing the model.",
        show_default=f"1, or {_USERS_IN_A_ROOM} with --lan",
    ),
]
DataDirOption = Annotated[
    Path,
    typer.Option(
        envvar="CHATCORE_DATA_DIR",
        callback=lambda path: Path(os.path.expanduser(path)).absolute(),  # noqa: PTH111 (never raises)
        help="The folder for chats, documents and the disk cache.",
    ),
]
MaxTokensOption = Annotated[
    int, typer.Option(envvar="CHATCORE_MAX_TOKENS", min=1, help="The longest answer.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace --out, and start an unfinished run again.")
]
OUT_HELP = "A .csv, .tsv, .xlsx, .json or .jsonl file. A run that was stopped goes on where it was."


DatabaseOption = Annotated[
    str | None,
    typer.Option(
        envvar="CHATCORE_DATABASE",
        metavar="URL",
        help="A PostgreSQL database, which the data folder then remembers.",
        show_default="SQLite, in the data folder",
    ),
]
