"""`chatcore cache`."""

from typing import Annotated

import typer

from chatcore.engine.maintenance import measure_disk_tier
from chatcore.errors import ChatcoreError
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_ui.cli import options


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Empty it. Chats and documents stay.")
    ] = False,
    data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR,
) -> None:
    """Show or clear the KV cache on disk."""
    if not data_dir.is_dir():
        raise ChatcoreError(f"There is no data folder at {data_dir}. See --data-dir.")
    folder = Settings(data_dir).cache_folder
    usage = measure_disk_tier(folder, clear)
    size = format_size(usage.num_bytes)
    if clear:
        print(f"Cleared {size} from {folder}")
    else:
        print(f"folder: {folder}\nsize:   {size}\nblocks: {usage.num_blocks:,}")
        print(f"tokens: {usage.num_tokens:,}\nmodels: {usage.num_models}")
