"""Deletes a model's download and what was made from it."""

from __future__ import annotations

import shutil
from pathlib import Path

from chatcore.errors import ModelError, reporting_os_errors
from chatcore.llm.inventory import cached_revisions, file_sizes
from chatcore.model import download
from chatcore.model.assets import asset_path, unfinished
from chatcore.model.gguf.names import choose_files, parse_hub_name
from chatcore_kernels.formats import FORMATS


def remove_model(name: str) -> int:
    """Delete a download, whole or not, and what was made from it. Return the bytes freed.

    A user's own folder or file stays.
    """
    on_hub, size = parse_hub_name(name), 0
    doomed = [asset_path(name, kind) for kind in (*FORMATS, "metadata")]
    doomed += map(unfinished, doomed[:])
    if not Path(name).expanduser().exists() and on_hub.is_valid:
        size = download.discard_unfinished(on_hub.repository)
        whole = download.cache_folder(on_hub.repository)
        doomed += _files_of_tag(name) if on_hub.is_gguf else [whole]
    if not (doomed := [path for path in doomed if path.exists()]) and not size:
        raise ModelError(f"Chatcore keeps nothing of {name}. `chatcore models` lists what is here.")
    inside = (each for path in doomed for each in (path, *path.rglob("*")))
    size += sum(each.stat().st_size for each in inside if each.is_file() and not each.is_symlink())
    for path in doomed:
        with reporting_os_errors(path):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return size


def _files_of_tag(name: str) -> list[Path]:
    """Return the snapshots' links to one quantisation, their blobs, and what was read from them."""
    on_hub, links = parse_hub_name(name), []
    for repository, revision in cached_revisions():
        if repository == on_hub.repository:
            shards = choose_files(on_hub, file_sizes(revision)) or []
            links += [revision.snapshot_path / each for each in shards]
    made = [asset_path(str(each), "metadata") for each in links]
    return list(dict.fromkeys([*links, *(each.resolve() for each in links), *made]))
