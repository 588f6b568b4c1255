"""Tells models apart by content, since names and paths can stay while the files change."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

_TOKENIZER_FILES = ("tokenizer.json", "*.model", "vocab.json", "merges.txt", "added_tokens.json")


def tokenizer_files(folder: Path) -> list[Path]:
    return [path for pattern in _TOKENIZER_FILES for path in sorted(folder.glob(pattern))]


def hash_files(paths: Iterable[Path]) -> bytes:
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.digest()


def hash_in_background(paths: list[Path]) -> Future[str]:
    """A gigabyte takes a second, or several on a processor without SHA instructions."""
    future: Future[str] = Future()

    def work() -> None:
        try:
            future.set_result(hash_files(paths).hex())
        except OSError as error:
            future.set_exception(error)

    threading.Thread(target=work, name="hash", daemon=True).start()
    return future
