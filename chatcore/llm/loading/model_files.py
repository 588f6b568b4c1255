"""A model's files, and a hash of them that is worked out again only when they change."""

from __future__ import annotations

import hashlib
import time
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from chatcore.llm.loading import choices
from chatcore.model import files
from chatcore.model.fingerprint import hash_in_background, tokenizer_files
from chatcore.model.progress import OnProgress, ignore
from chatcore.settings import SMALL_MODEL, Settings

if TYPE_CHECKING:
    from chatcore.model.checkpoint import Checkpoint

# A file's times are coarse, so a second change this soon after the first might not show in them.
_SETTLING_SECONDS = 3


class ModelFiles:
    """Making one needs no torch, so the weights can be hashed while torch is imported."""

    def __init__(self, settings: Settings, on_progress: OnProgress = ignore) -> None:
        self.on_progress = on_progress
        self._settings = settings
        self.name = settings.model or SMALL_MODEL
        self.folder = files.locate(self.name, on_progress)
        self._key = f"hash of {self.folder.resolve()}"
        self._stamp: str | None = None
        is_here = files.has_weights(self.folder)
        self._hash = self._start_hash(files.weight_paths(self.folder)) if is_here else None

    def fetch_weights(self) -> list[Path]:
        weights = files.fetch_weights(self.name, self.folder, self.on_progress)
        self._hash = self._hash or self._start_hash(weights)
        return weights

    def open_checkpoint(self) -> Checkpoint:
        if files.is_gguf(self.folder):
            from chatcore.model.gguf.checkpoint import GgufCheckpoint

            return GgufCheckpoint(self.folder)
        from chatcore.model.checkpoint import Checkpoint

        return Checkpoint(self.fetch_weights())

    @cached_property
    def digest(self) -> str:
        """The hash of the weights, the config and the tokenizer."""
        self.fetch_weights()
        assert self._hash
        digest = self._hash.result()
        if self._stamp:
            choices.remember(self._settings, self._key, [self._stamp, digest])
        return digest

    def _start_hash(self, weights: list[Path]) -> Future[str]:
        paths = [self.folder / "config.json", *tokenizer_files(self.folder), *weights]
        self._stamp = _stamp(paths)
        match choices.recall(self._settings, self._key):
            case [str(stamp), str(digest)] if stamp == self._stamp:
                known: Future[str] = Future()
                known.set_result(digest)
                return known
        return hash_in_background(paths)


def _stamp(paths: list[Path]) -> str | None:
    """Differs after any write. Copying tools set `st_mtime` back, but cannot set `st_ctime`."""
    try:
        stats = [path.stat() for path in paths]
    except OSError:
        return None  # Hashing will report it.
    if any(time.time() - max(s.st_mtime, s.st_ctime) < _SETTLING_SECONDS for s in stats):
        return None
    marks = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    return hashlib.sha256(repr(marks).encode()).hexdigest()
