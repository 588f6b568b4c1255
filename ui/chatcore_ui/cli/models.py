"""`chatcore models`."""

from typing import Annotated

import typer

from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_ui.cli import options
from chatcore_ui.cli.help_text import Command, Group

models = typer.Typer(cls=Group, help="List, fetch and remove models.")
Name = Annotated[
    str, typer.Argument(help="A Hugging Face name, such as owner/model or owner/model:Q4_K_M.")
]


@models.callback(invoke_without_command=True)
def list_all(
    context: typer.Context, data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR
) -> None:
    if context.invoked_subcommand:
        return
    from chatcore.llm.inventory import list_models

    listed = list_models(Settings(data_dir))
    width = max(len(each.name) for each in listed)
    print(f"  {'Model':{width}}  {'Size':>8}  Here  {'Weights':8}  Tokens/s  Licence")
    for each in listed:
        speed = f"{each.tokens_per_second:.0f}" if each.tokens_per_second else "?"
        print(
            f"{'*' if each.is_recommended else ' '} {each.name:{width}}  "
            f"{format_size(each.download_bytes):>8}  {'yes' if each.is_downloaded else 'no':4}  "
            f"{each.weights or 'GGUF':8}  {speed:>8}  {each.licence}"
        )
    print("\n* Recommended, the best first. The speed is an estimate for one user on this machine.")
    print("Pick one on the page, or give it to --model with its --weights (none for GGUF).")


@models.command(cls=Command)
def fetch(name: Name) -> None:
    """Download a model. An interrupted download goes on where it stopped.

    The name `encoders` stands for the three small models that search and check by meaning.
    """
    from chatcore.model import encoder_files, files

    if name == "encoders":
        encoder_files.fetch()
        return print("The encoders are here.")
    files.fetch_runnable(name)
    print(f"{name} is here.")


@models.command(cls=Command)
def remove(name: Name) -> None:
    """Delete a model from the Hugging Face cache, with its quantised weights. Chats stay."""
    from chatcore.llm.removal import remove_model

    print(f"Removed {format_size(remove_model(name))} of {name}")
