"""Finds a model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils.tqdm import disable_progress_bars

from chatcore.errors import ModelError
from chatcore.model.fingerprint import tokenizer_files

_INDEX = "model.safetensors.index.json"
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt"]


def locate(name: str) -> Path:
    """The model's folder, with all but its weights, so that a refusal costs no long download."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
            raise ModelError(
                f"The model {name!r} is neither a folder nor a hub name (owner/model)."
            )
        folder = _complete_cached_folder(name) or _download_small_files(name)
    if not (folder / "config.json").is_file():
        raise _no_config(name)
    return folder


def fetch_weights(name: str, folder: Path) -> list[Path]:
    paths = weight_paths(folder)
    for path in paths:
        if not path.is_file() and not Path(name).expanduser().is_dir():
            # On this thread, so that Ctrl-C stops it. A snapshot's folder is named by its commit.
            with _explaining_failure(name), suppress(RemoteEntryNotFoundError):
                hub.hf_hub_download(name, path.name, revision=folder.name)
        if not path.is_file():
            raise ModelError(f"The model {name!r} lacks {path.name}; weights must be safetensors.")
    return paths


def is_downloaded(name: str) -> bool:
    return _complete_cached_folder(name) is not None


def has_weights(folder: Path) -> bool:
    return all(path.is_file() for path in weight_paths(folder))


def weight_paths(folder: Path) -> list[Path]:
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


def _download_small_files(name: str) -> Path:
    with _explaining_failure(name), disable_progress_bars():
        # A mirror may announce a newer commit than it holds, so the config's own commit is taken.
        folder = Path(hub.hf_hub_download(name, "config.json")).parent
        hub.snapshot_download(
            name, revision=folder.name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*"
        )
        return folder


def _no_config(name: str) -> ModelError:
    return ModelError(
        f"The model {name!r} has no config.json, so it is not in transformers' format."
    )


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise ModelError(
            f"The model {name!r} is gated: accept its terms on huggingface.co, "
            "then run `hf auth login`."
        ) from error
    except RemoteEntryNotFoundError as error:
        raise _no_config(name) from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise ModelError(
            f"The model {name!r} was not found: no such folder, and no public model on the hub."
        ) from error
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(
            f"The model {name!r} was not found here and could not be downloaded: {cause.rstrip('.')}. "
            f"Check the connection to {hub.constants.ENDPOINT}, or give a folder as --model."
        ) from error
