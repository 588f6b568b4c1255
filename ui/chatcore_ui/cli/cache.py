"""`chatcore cache`."""

from typing import Annotated

import typer

from chatcore.engine.disk import DISK_ERRORS, DiskCache, Usage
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
    disk = DiskCache(Settings(data_dir).cache_folder)
    usage = Usage(0, 0, 0, 0)
    try:
        if not data_dir.is_dir():
            raise ChatcoreError(f"There is no data folder at {data_dir}. See --data-dir.")
        if disk.folder.exists():
            disk.tidy()
            usage = disk.usage()
            if clear:
                disk.clear()
    except DISK_ERRORS as error:
        raise ChatcoreError(f"Cannot use the cache in {disk.folder}: {error}.") from error
    size = format_size(usage.num_bytes)
    if clear:
        print(f"Cleared {size} from {disk.folder}")
    else:
        print(f"folder: {disk.folder}\nsize:   {size}\nblocks: {usage.num_blocks:,}")
        print(f"tokens: {usage.num_tokens:,}\nmodels: {usage.num_models}")
