"""Downloads a model's files into the Hugging Face cache, and names the cause of a failure."""

from __future__ import annotations

import errno
import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from filelock import BaseFileLock, FileLock, Timeout
from huggingface_hub import errors
from huggingface_hub.file_download import http_get, repo_folder_name
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import disable_progress_bars

from chatcore.errors import ModelError
from chatcore.model.gguf.names import HubName, choose_files, no_such_files
from chatcore.model.progress import OnProgress
from chatcore.sizes import format_size

_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "README.md"]


def fetch_small_files(name: str) -> Path:
    """Return the snapshot's folder, which is named by its commit."""
    with _explaining_failure(name), disable_progress_bars():
        # A mirror may announce a newer commit than it holds, so the config's own commit is taken.
        folder = Path(hub.hf_hub_download(name, "config.json")).parent
        hub.snapshot_download(
            name, revision=folder.name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*"
        )
        return folder


def fetch_gguf(name: HubName, on_progress: OnProgress) -> Path:
    """Return the first shard."""
    from chatcore.model.gguf.config import require_architecture  # It imports transformers.

    with _explaining_failure(name.repository):
        info = hub.HfApi().model_info(name.repository)
    filenames = [each.rfilename for each in info.siblings or ()]
    if not (shards := choose_files(name, filenames)):
        raise no_such_files(name, filenames)
    # The hub describes one file of a repository, which may be that of a vision tower.
    if (architecture := (info.gguf or {}).get("architecture", "clip")) != "clip":
        require_architecture(architecture)
    snapshot = cache_folder(name.repository) / "snapshots" / str(info.sha)
    for filename in (*({"README.md"} & set(filenames)), *shards):
        fetch_large_file(name.repository, snapshot, filename, on_progress)
    return snapshot / shards[0]


def cache_folder(name: str) -> Path:
    return Path(hub.constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))


def fetch_large_file(name: str, snapshot: Path, filename: str, on_progress: OnProgress) -> None:
    """Put the file in the snapshot, if the hub has it. It runs on this thread, so Ctrl-C stops it.

    The hub's client discards what an interrupted download had, so the content is fetched here. The
    client then finds it in the cache.
    """
    with _explaining_failure(name), suppress(errors.RemoteEntryNotFoundError):
        url = hub.hf_hub_url(name, filename, revision=snapshot.name)
        stated = hub.get_hf_file_metadata(url)
        if stated.etag and re.fullmatch("[0-9a-f]{64}", stated.etag):
            blob = snapshot.parents[1] / "blobs" / stated.etag
            blob.parent.mkdir(parents=True, exist_ok=True)
            with _taking_turns(name, on_progress):
                if not blob.exists():
                    _resume(url, blob, stated.size, filename, on_progress)
        hub.hf_hub_download(name, filename, revision=snapshot.name)


def discard_unfinished(name: str) -> int:
    """Delete the model's interrupted downloads, unless one is under way. Return the bytes freed."""
    parts, size = list(cache_folder(name).glob("blobs/*.incomplete")), 0
    for part in parts:
        with suppress(Timeout, FileNotFoundError), _lock(name).acquire(timeout=0):
            size += part.stat().st_size
            part.unlink()
    return size


def _lock(name: str) -> BaseFileLock:
    return FileLock(cache_folder(name) / "download.lock")


@contextmanager
def _taking_turns(name: str, on_progress: OnProgress) -> Iterator[None]:
    lock = _lock(name)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            on_progress("Waiting for another download of it", 0)
    try:
        yield
    finally:
        lock.release()


def no_config(name: str) -> ModelError:
    return ModelError(
        f"The model {name!r} has no config.json, so it is not in transformers' format. "
        "For GGUF, give a file, or name a quantisation: owner/model:Q4_K_M."
    )


class _ReportingFile(io.BufferedRandom):
    def __init__(self, path: Path, report: Callable[[int], object]) -> None:
        super().__init__(io.FileIO(path, "a+"))
        self._report = report

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._report(self.tell())
        return super().write(data)


def _resume(
    url: str, blob: Path, size: int | None, shown_name: str, on_progress: OnProgress
) -> None:
    """A blob's name is the SHA-256 of its content."""

    def report(done: int) -> None:
        amount = f"{format_size(done)} of {format_size(size)}" if size else format_size(done)
        on_progress(f"Downloading {shown_name}: {amount}", done / size if size else 0)

    part = blob.with_suffix(".incomplete")
    with _ReportingFile(part, report) as file:
        if size is None or file.tell() < size:
            http_get(
                url,
                file,
                resume_size=file.tell(),
                headers=build_hf_headers(),
                expected_size=size,
                displayed_filename=shown_name,
            )
        file.seek(0)
        is_whole = hashlib.file_digest(file, "sha256").hexdigest() == blob.name
    if not is_whole:
        part.unlink()
        raise ModelError(f"The download of {shown_name} was damaged on its way. Try again.")
    part.replace(blob)


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except errors.RemoteEntryNotFoundError as error:
        raise no_config(name) from error
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        # The client wraps most failures in one error that blames the connection.
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__
        cause = _explain(error.__cause__ if is_wrapped else error)
        raise ModelError(f"The model {name!r} {cause}") from error


def _explain(error: BaseException | None) -> str:
    has_token, endpoint = bool(hub.get_token()), hub.constants.ENDPOINT
    if isinstance(error, errors.GatedRepoError):
        then = "with the account of your token" if has_token else "and then run `hf auth login`"
        return f"is gated: accept its terms on huggingface.co {then}."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        # The hub answers alike for a model that is private and for one that does not exist.
        private = "your token cannot read it" if has_token else "run `hf auth login`"
        return (
            "was not found: no such folder, and no public model on the hub. "
            f"Check its spelling. If it is private, {private}."
        )
    if hub.constants.is_offline_mode():
        return (
            "is not downloaded, and HF_HUB_OFFLINE forbids downloads. Unset it, or give a folder."
        )
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        advice = "Run `hf auth login` again" if status == 401 else "Try later, or give a folder"
        return f"was refused by {endpoint}, with HTTP status {status}. {advice}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        return (
            f"cannot be kept in {hub.constants.HF_HUB_CACHE}: {error.strerror}. "
            "Make room there, or name another folder in HF_HUB_CACHE."
        )
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return (
        f"was not found here and could not be downloaded: {cause}. "
        f"Check the connection to {endpoint}, or give a folder as --model."
    )
