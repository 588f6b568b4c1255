"""The models that are recommended or on this machine, and the speed to expect of each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub.errors import CacheNotFound

from chatcore.errors import ModelError
from chatcore.llm.catalog import CANDIDATES, SHARE_OF_LIMITS_REACHED, Candidate
from chatcore.llm.loading import hardware
from chatcore.model import files
from chatcore.model.config import read_config
from chatcore.model.gguf.names import by_tag
from chatcore.settings import Settings, Weights
from chatcore_kernels.formats import FORMATS

_UNKNOWN = "unknown"
_KEPT_AS_THEY_ARE = ("Q4_0", "Q4_K", "Q6_K", "Q8_0")  # Other types do not run at their files' size.
# It may time the machine, which would hold up answers each time.
_capacity = cache(hardware.measure_capacity)


class ListedModel(NamedTuple):
    name: str
    is_recommended: bool
    is_downloaded: bool
    download_bytes: int
    licence: str
    weights: Weights | None  # A GGUF file runs as it is.
    tokens_per_second: float | None  # It is known only for the CPU kernels.


def list_models(
    settings: Settings, formats: Mapping[str, Weights | None] = {}
) -> list[ListedModel]:
    """The recommended ones come first. `formats` are those that some models have had before."""
    capacity, reading = _capacity(settings), hardware.read_rate(settings)

    def speed(weight_bytes: float) -> float | None:
        return reading and SHARE_OF_LIMITS_REACHED * reading / weight_bytes

    def listed(candidate: Candidate, num_bytes: int) -> ListedModel:
        known = settings.weights or formats.get(candidate.model)
        weights = known or candidate.weights_for(capacity, settings.users)
        marks = candidate in CANDIDATES, files.is_downloaded(candidate.model)
        rate = speed(candidate.num_weights * FORMATS[weights].bits / 8)
        return ListedModel(candidate.model, *marks, num_bytes, candidate.licence, weights, rate)

    models = {each.model: listed(each, each.download_bytes) for each in CANDIDATES}
    for repository, revision in cached_revisions():
        snapshot, sizes = revision.snapshot_path, file_sizes(revision)
        with contextlib.suppress(ModelError):  # It is damaged, or is no model that runs here.
            if repository not in models and files.is_downloaded(repository):
                models[repository] = listed(_candidate(repository, snapshot), sum(sizes.values()))
        for tag, shards in by_tag(sizes).items():
            if sizes.keys() >= set(shards):
                name, size = f"{repository}:{tag}", sum(sizes[each] for each in shards)
                is_kept = tag.startswith(_KEPT_AS_THEY_ARE) and not settings.weights
                facts = size, _licence(snapshot), settings.weights, speed(size) if is_kept else None
                models[name] = ListedModel(name, False, True, *facts)
    return list(models.values())


def weights_for(settings: Settings, model: str, folder: Path) -> Weights | None:
    """Choose the format for a model that a user has picked, as `list_models` does."""
    if read_config(folder).has_blocks:
        return None
    candidate = next((it for it in CANDIDATES if it.model == model), _candidate(model, folder))
    return candidate.weights_for(_capacity(settings), settings.users)


def cached_revisions() -> Iterator[tuple[str, hub.CachedRevisionInfo]]:
    with contextlib.suppress(CacheNotFound):
        found = hub.scan_cache_dir(hub.constants.HF_HUB_CACHE)
        for repository in sorted(found.repos, key=lambda each: each.repo_id):
            if repository.repo_type == "model":
                yield from ((repository.repo_id, each) for each in repository.revisions)


def file_sizes(revision: hub.CachedRevisionInfo) -> dict[str, int]:
    root = revision.snapshot_path
    return {it.file_path.relative_to(root).as_posix(): it.size_on_disk for it in revision.files}


def _candidate(model: str, folder: Path) -> Candidate:
    config = read_config(folder)
    kv_elements = 2 * config.shape.num_layers * config.shape.num_kv_heads * config.shape.head_dim
    formats: tuple[Weights, ...] = ("bfloat16", "int8", "int4")
    return Candidate(model, config.num_weights, kv_elements, formats, _licence(folder))


def _licence(folder: Path) -> str:
    try:
        card = hub.metadata_load(folder / "README.md") or {}
    except Exception:  # The card may be missing, or no YAML.
        return _UNKNOWN
    return str(card.get("license_name") or card.get("license") or _UNKNOWN)
