"""For `make setup`: downloads the models that `chatcore serve` would load with the same options."""

import sys
from dataclasses import replace

import typer

from chatcore.app.choosing import fetch_encoders, with_model
from chatcore.errors import ChatcoreError
from chatcore.model import files
from chatcore.settings import Settings
from chatcore_ui.cli import options
from chatcore_ui.cli.console import TERMINAL, keep_every_character
from chatcore_ui.cli.settings_options import MODEL, takes_settings

app = typer.Typer(add_completion=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@takes_settings(*MODEL, "encoders")
def download(
    settings: Settings, users: options.UsersOption = None, lan: options.LanOption = False
) -> None:
    settings = replace(settings, users=options.expected_users(users, lan))
    try:
        settings = with_model(settings, TERMINAL)
        files.fetch_runnable(str(settings.model))
        fetch_encoders(settings, TERMINAL)
    except ChatcoreError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    keep_every_character()
    app()
