"""`chatcore text`."""

from pathlib import Path
from typing import Annotated

import typer

from chatcore_ui.cli import options
from chatcore_ui.cli.files import open_file


def text(
    file: Annotated[Path, typer.Argument(help="A document of any supported type.")],
    password: options.PasswordOption = "",
) -> None:
    """Print a document's text as the model will see it."""
    print(open_file(file, password).text)
