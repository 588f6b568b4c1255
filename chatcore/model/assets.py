"""Where files that are made from a model are kept. All data folders share them."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from huggingface_hub import constants

from chatcore.errors import ModelError
from chatcore.model.gguf.names import parse_hub_name


def asset_path(model: str, kind: str) -> Path:
    """A hub model keeps its name when its files are updated."""
    if (path := Path(model).expanduser()).exists():
        origin = hashlib.sha256(os.fsencode(path.resolve()))
    else:
        repository, tag = parse_hub_name(model)
        path = Path(spelt := f"{repository}:{tag.upper()}" if tag else repository)
        origin = hashlib.sha256(os.fsencode(spelt))
    name = re.sub(r"[^\w.-]", "-", path.name[:80])
    return _folder() / f"{name}-{origin.hexdigest()[:8]}.{kind}"


def unfinished(asset: Path) -> Path:
    return asset.with_name(f"{asset.name}.part")


def cannot_keep(what: str, error: OSError) -> ModelError:
    return ModelError(
        f"{what} cannot be kept in {_folder()}: {error.strerror}. "
        "Make room there, or name another folder in HF_ASSETS_CACHE."
    )


def _folder() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "chatcore")
