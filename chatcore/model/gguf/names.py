"""The names of GGUF files and their shards, on disk and on the hub."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from chatcore.errors import ModelError

_HUB_NAME = re.compile(r"(?:(?:https://)?(?:hf|huggingface)\.co/)?([\w.-]+/[\w.-]+)(?::([\w.-]+))?")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d\w*|B?FP?\d\d)(?![a-z0-9])", re.IGNORECASE
)
# These stand beside a model: a vision tower, a draft model, and the statistics that guided rounding.
_HELPER = re.compile(r"mmproj|^(mtp|draft)[-_.]|^imatrix|^(?!.*Q\d).*imatrix", re.IGNORECASE)
USUAL_TAG = "Q4_K_M"  # Ollama and llama.cpp take this one where none is named.


class HubName(NamedTuple):
    repository: str
    tag: str | None  # It is a quantisation's name, or a file's.

    @property
    def is_valid(self) -> bool:
        return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", self.repository))

    @property
    def is_gguf(self) -> bool:
        return self.tag is not None or "gguf" in self.repository.lower()


def parse_hub_name(name: str) -> HubName:
    """Take `owner/model:Q4_0`, with or without Ollama's `hf.co/`."""
    found = _HUB_NAME.fullmatch(name)
    return HubName(*found.groups()) if found else HubName(name, None)


def shards_of(filename: str) -> list[str]:
    """Given any file of a model, name all of them."""
    if not (found := _SHARD.search(filename)):
        return [filename]
    numbers = range(1, max(1, int(found[2])) + 1)
    return [_SHARD.sub(f"-{number:05}-of-{found[2]}", filename) for number in numbers]


def by_tag(filenames: Iterable[str]) -> dict[str, list[str]]:
    """Group a repository's models by the names of their quantisations, or else of their files."""
    models: dict[str, list[str]] = {}
    for filename in sorted(filenames, key=lambda each: (len(each), each)):
        path = PurePosixPath(_SHARD.sub("", filename))
        is_helper = _HELPER.search(path.name)
        shards = shards_of(filename)
        if path.suffix.lower() == ".gguf" and not is_helper and shards not in models.values():
            found = _QUANTISATION.findall(path.stem)
            tag = found[-1].upper() if found else path.name
            models[path.name if tag in models else tag] = shards
    return models


def choose_files(name: HubName, filenames: Iterable[str]) -> list[str] | None:
    """Return the shards of the model that `name` means, if it is among the files."""
    models = by_tag(filenames)
    if name.tag in (None, "latest"):
        return models.get(USUAL_TAG) or (next(iter(models.values())) if len(models) == 1 else None)
    for tag, shards in models.items():
        spellings = tag, tag.removeprefix("UD-"), PurePosixPath(shards[0]).name
        if str(name.tag).upper() in map(str.upper, spellings):
            return shards
    return None


def no_such_files(name: HubName, filenames: Iterable[str]) -> ModelError:
    if not (tags := sorted(by_tag(filenames))):
        return ModelError(f"{name.repository} has no GGUF file.")
    return ModelError(
        f"{name.repository} has no {name.tag or USUAL_TAG}. "
        f"Name one of these after a colon: {', '.join(tags)}."
    )
