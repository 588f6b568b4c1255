"""`chatcore users`. Each subcommand is safe while a server runs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chatcore.errors import StoreError
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_ui.cli import options
from chatcore_ui.cli.console import warn
from chatcore_ui.cli.help_text import Command, Group

if TYPE_CHECKING:
    from chatcore.accounts.accounts import Accounts
    from chatcore.store.store import Store

users = typer.Typer(cls=Group, help="List, reset and remove the accounts of `serve --lan`.")
Name = Annotated[str, typer.Argument(help="The account's name, in any case.")]


@users.callback(invoke_without_command=True)
def by_default(
    context: typer.Context, data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR
) -> None:
    if context.invoked_subcommand is None:
        list_users(data_dir)
    elif data_dir != options.DEFAULT_DATA_DIR:
        # The subcommand reads this variable, so the option works on either side of it.
        os.environ["CHATCORE_DATA_DIR"] = str(data_dir)


@users.command("list", cls=Command)
def list_users(data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR) -> None:
    """Show each account: its name, role, day of joining and stored bytes."""
    with _opened(data_dir) as (accounts, store):
        for account in (found := accounts.all()):
            role = "admin" if account.is_admin else "member" if account.password_hash else "guest"
            day = time.strftime("%Y-%m-%d", time.localtime(account.created_at))
            print(f"{account.name:24} {role:7} {day}  {format_size(store.count_bytes(account.id))}")
        if not found:
            print("There are no accounts. `chatcore serve --lan` makes them.")


@users.command(cls=Command)
def reset(name: Name, data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR) -> None:
    """End an account's sign-ins and API keys, and print a new password. Its chats stay."""
    with _opened(data_dir) as (accounts, _):
        print(f"The new password of {accounts.named(name).name} is {accounts.reset(name)}")


@users.command(cls=Command)
def remove(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR,
) -> None:
    """Delete an account with its chats, its documents and their KV."""
    from chatcore.library.cleanup import forget_deleted_on_disk

    with _opened(data_dir) as (accounts, store):
        name = accounts.removable(name).name
        if not yes:
            typer.confirm(f"Remove {name} with all their chats and documents?", abort=True)
        accounts.remove(name)
        forget_deleted_on_disk(store, Settings(data_dir).cache_folder)
        print(f"Removed {name}")
        if not store.eraser.finish():
            warn(
                "Another program is using some of their data. A running server erases it as soon "
                "as that ends, and otherwise the next start does."
            )


@contextlib.contextmanager
def _opened(data_dir: Path) -> Iterator[tuple[Accounts, Store]]:
    from chatcore.accounts.accounts import Accounts
    from chatcore.store.files import DATABASE_NAME, URL_NAME
    from chatcore.store.store import Store

    try:
        if not (data_dir / URL_NAME).exists():
            (data_dir / DATABASE_NAME).stat()  # Opening the store would create a database.
    except OSError as error:
        raise StoreError(
            f"Cannot read the accounts in {error.filename}: {error.strerror}. See --data-dir."
        ) from error
    with contextlib.closing(Store(data_dir)) as store:
        warn(store.strays().warning(data_dir))
        yield Accounts(store), store
