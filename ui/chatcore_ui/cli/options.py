"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from chatcore.settings import Weights
from chatcore.sizes import parse_size

DEFAULT_DATA_DIR = platformdirs.user_data_path("chatcore", appauthor=False)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


ModelOption = Annotated[
    str, typer.Option(envvar="CHATCORE_MODEL", help="A Hugging Face name, or a folder.")
]
WeightsOption = Annotated[
    Weights,
    typer.Option(envvar="CHATCORE_WEIGHTS", help="The type of the weights and the KV cache."),
]
KvMemoryOption = Annotated[
    int | None,
    typer.Option(
        envvar="CHATCORE_KV_MEMORY",
        parser=_size,
        metavar="SIZE",
        help="The KV pool's limit, such as 512MB. By default up to a quarter of memory.",
    ),
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        envvar="CHATCORE_THREADS", min=1, max=1024, help="By default one for each allowed core."
    ),
]
DataDirOption = Annotated[
    Path, typer.Option(envvar="CHATCORE_DATA_DIR", help="The folder for Chatcore's own files.")
]
