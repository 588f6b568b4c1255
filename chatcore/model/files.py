"""Finds a model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError

from chatcore.errors import ModelError
from chatcore.model import download
from chatcore.model.fingerprint import tokenizer_files
from chatcore.model.gguf import folder as gguf_folder
from chatcore.model.gguf.names import USUAL_TAG, HubName, choose_files, parse_hub_name
from chatcore.model.progress import OnProgress, ignore

_INDEX = "model.safetensors.index.json"


def locate(name: str, on_progress: OnProgress = ignore) -> Path:
    """The model's folder, with all but its weights, so that a refusal costs no long download.

    A GGUF file is all in one, and so is downloaded here, once the hub has named its architecture.
    """
    folder, on_hub = Path(name).expanduser(), parse_hub_name(name)
    if folder.is_file():
        return gguf_folder.folder_of(folder)
    if not folder.is_dir():
        if name.lower().endswith(".gguf") and not on_hub.tag:
            raise ModelError(f"There is no file {folder}.")
        if not on_hub.is_valid:
            raise ModelError(
                f"The model {name!r} is neither a folder, a file nor a hub name "
                "(owner/model, or owner/model:Q4_K_M for GGUF)."
            )
        if on_hub.is_gguf:
            return gguf_folder.folder_of(_fetch_gguf(on_hub, on_progress))
        name = on_hub.repository
        folder = _complete_cached_folder(name) or download.fetch_small_files(name)
    if not (folder / "config.json").is_file():
        raise download.no_config(name)
    return folder


def fetch_weights(name: str, folder: Path, on_progress: OnProgress = ignore) -> list[Path]:
    paths = weight_paths(folder)
    for path in paths:
        if not path.is_file() and not Path(name).expanduser().exists():
            repository = parse_hub_name(name).repository
            download.fetch_large_file(repository, folder, path.name, on_progress)
        if not path.is_file():
            raise ModelError(f"The model {name!r} lacks {path.name}; weights must be safetensors.")
    return paths


def fetch_runnable(name: str) -> None:
    """Download a model, unless its config shows that it would be refused."""
    if not has_weights(folder := locate(name)):
        from chatcore.model.config import read_config  # It is slow to import.

        read_config(folder)
        fetch_weights(name, folder)


def is_downloaded(name: str) -> bool:
    on_hub = parse_hub_name(name)
    found = _cached_gguf(on_hub) if on_hub.is_gguf else _complete_cached_folder(on_hub.repository)
    return found is not None


def is_gguf(folder: Path) -> bool:
    return (folder / gguf_folder.INDEX).is_file()


def has_weights(folder: Path) -> bool:
    return all(path.is_file() for path in weight_paths(folder))


def weight_paths(folder: Path) -> list[Path]:
    if is_gguf(folder):
        return list(map(Path, gguf_folder.read_index(folder)["paths"]))
    single, index = folder / "model.safetensors", folder / _INDEX
    if single.is_file() or not index.is_file():
        return [single]
    try:
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"{index} is damaged: {error}") from error
    return [folder / shard for shard in sorted(shards)]


def _complete_cached_folder(name: str) -> Path | None:
    """A model that was downloaded once starts with no request to the hub."""
    try:
        config = hub.try_to_load_from_cache(name, "config.json")
    except HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    settings = folder / "tokenizer_config.json"
    if not (tokenizer_files(folder) and settings.is_file() and has_weights(folder)):
        return None
    has_template = (
        folder / "chat_template.jinja"
    ).is_file() or b'"chat_template"' in settings.read_bytes()
    return folder if has_template else None


def _fetch_gguf(name: HubName, on_progress: OnProgress) -> Path:
    """With no tag, another quantisation that happens to be here serves only if the hub fails."""
    if path := _cached_gguf(name._replace(tag=name.tag or USUAL_TAG)):
        return path
    try:
        return download.fetch_gguf(name, on_progress)
    except ModelError:
        if path := _cached_gguf(name):
            return path
        raise


def _cached_gguf(name: HubName) -> Path | None:
    """Return the first shard, if all are here."""
    for snapshot in download.cache_folder(name.repository).glob("snapshots/*"):
        here = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
        shards = choose_files(name, here)
        if shards and all((snapshot / each).is_file() for each in shards):
            return snapshot / shards[0]
    return None
