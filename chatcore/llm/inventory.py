"""The models that are recommended or on this machine, and the speed to expect of each."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub.errors import CacheNotFound

from chatcore.errors import ModelError, reporting_os_errors
from chatcore.llm.catalog import CANDIDATES, SHARE_OF_LIMITS_REACHED, Candidate
from chatcore.llm.loading import hardware
from chatcore.model import download, files
from chatcore.model.assets import asset_path
from chatcore.model.config import read_config
from chatcore.model.gguf.names import by_tag, choose_files, parse_hub_name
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
    for repository, revision in _cached_revisions():
        snapshot, sizes = revision.snapshot_path, _sizes(revision)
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


def remove_model(name: str) -> int:
    """Delete a download, whole or not, and what was made from it. Return the bytes freed.

    A user's own folder or file stays.
    """
    on_hub, size = parse_hub_name(name), 0
    doomed = [asset_path(name, kind) for kind in (*FORMATS, "metadata")]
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
    for repository, revision in _cached_revisions():
        if repository == on_hub.repository:
            shards = choose_files(on_hub, _sizes(revision)) or []
            links += [revision.snapshot_path / each for each in shards]
    made = [asset_path(str(each), "metadata") for each in links]
    return list(dict.fromkeys([*links, *(each.resolve() for each in links), *made]))


def _cached_revisions() -> Iterator[tuple[str, hub.CachedRevisionInfo]]:
    with contextlib.suppress(CacheNotFound):
        found = hub.scan_cache_dir(hub.constants.HF_HUB_CACHE)
        for repository in sorted(found.repos, key=lambda each: each.repo_id):
            if repository.repo_type == "model":
                yield from ((repository.repo_id, each) for each in repository.revisions)


def _sizes(revision: hub.CachedRevisionInfo) -> dict[str, int]:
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
