"""Keeps a GGUF file's config, tokenizer and index in a folder, since reading them takes seconds."""

from __future__ import annotations

import contextlib
import json
import math
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from filelock import FileLock

from chatcore.errors import ModelError
from chatcore.model.assets import asset_path, cannot_keep
from chatcore.model.gguf.names import shards_of

INDEX = "gguf.json"
_VERSION = 1  # A change to what the folder holds needs a new number.
_SAMPLING = {
    "temperature": "temp",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def folder_of(path: Path) -> Path:
    """`path` is any of the model's shards."""
    paths = [path.with_name(each).absolute() for each in shards_of(path.name)]
    if missing := [each.name for each in paths if not each.is_file()]:
        raise ModelError(
            f"The model has {len(paths)} shards, but {path.parent} lacks {', '.join(missing)}."
        )
    stats = [each.stat() for each in paths]
    stamp = [_VERSION, *([s.st_size, s.st_mtime_ns, s.st_ctime_ns] for s in stats)]
    folder, index = (
        asset_path(str(paths[0]), "metadata"),
        {"stamp": stamp, "paths": list(map(str, paths))},
    )
    if not _is_current(folder, index):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not _is_current(folder, index):
                    _make(folder, paths, index)
        except OSError as error:
            raise cannot_keep("The model's tokenizer", error) from error
    return folder


def read_index(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / INDEX).read_bytes()))


def _is_current(folder: Path, index: dict[str, Any]) -> bool:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return index.items() <= read_index(folder).items()
    return False


def _make(folder: Path, paths: list[Path], index: dict[str, Any]) -> None:
    from chatcore.model.gguf import config, header, tokenizer  # These import torch.

    metadata = header.read_metadata(paths[0])
    architecture = metadata["general.architecture"]
    config.require_architecture(architecture, metadata.get(f"{architecture}.expert_count", 0))
    if (count := metadata.get("split.count", 0)) > len(paths):
        raise ModelError(
            f"{paths[0]} is one of {count} shards, whose names must end as in "
            f"-00001-of-{count:05}.gguf."
        )
    tensors = header.list_tensors(paths)

    def read_vector(name: str) -> list[float]:
        blocks = header.map_blocks(paths, tensors[name])
        return header.dequantise(blocks, tensors[name].type).flatten().tolist()

    described = config.describe(config.Stated(metadata, tensors, read_vector))
    weights_of: Counter[str] = Counter()
    for each in tensors.values():
        weights_of[each.type] += math.prod(each.shape)
    built = tokenizer.build_tokenizer(paths[0], metadata)
    generation = {"eos_token_id": tokenizer.find_end_tokens(built, metadata)} | {
        name: metadata[f"general.sampling.{key}"]
        for name, key in _SAMPLING.items()
        if f"general.sampling.{key}" in metadata
    }
    shutil.rmtree(folder, ignore_errors=True)
    built.save_pretrained(folder)
    files = {
        "config.json": described | {"gguf_types": weights_of},
        "generation_config.json": generation,
        # The index comes last, so a folder that has it is whole.
        INDEX: index | {"architecture": architecture, "tensors": tensors},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
