"""Finds a model's quantised weights, and makes them if they are missing or of no use."""

from __future__ import annotations

import contextlib
import errno
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import torch
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn

from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.template import Message
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model.assets import asset_path, cannot_keep, unfinished
from chatcore.model.config import ModelConfig
from chatcore.model.packed_file import PackedFile, PackedWriter
from chatcore.model.quantise import quantise_model
from chatcore.model.specs import MatrixSpec
from chatcore_kernels.contract import Backend
from chatcore_kernels.formats import INT4, NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix

# A change to the layout, the rounding or the calibration text needs a new number.
_VERSION = 1
# Without the error feedback of int4, a few tokens are enough to find the inputs' sizes.
_INT8_TOKENS = 100
_TIMED_SHARE = 0.02  # The time that is left is told once this much has been timed.
_log = logging.getLogger(__name__)


def packed_path(model: ModelFiles, weights: NumberFormat) -> Path:
    return asset_path(model.name, weights.name)


def open_packed(
    model: ModelFiles, config: ModelConfig, tokenizer: Tokenizer, backend: Backend, num_threads: int
) -> PackedFile:
    path, stamp = packed_path(model, backend.weights), f"{_VERSION} {model.digest}"
    with contextlib.suppress(OSError, ValueError):
        return PackedFile(path, stamp)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            try:
                return PackedFile(path, stamp)  # Another process may have made it meanwhile.
            except FileNotFoundError:
                pass
            except ValueError as error:
                _log.warning("%s is made again, since %s.", path, error)
            with _using_threads(num_threads):
                _make(path, stamp, model, config, tokenizer, backend)
            return PackedFile(path, stamp)
    except OSError as error:
        raise cannot_keep("The quantised weights", error) from error


def _make(
    path: Path,
    stamp: str,
    model: ModelFiles,
    config: ModelConfig,
    tokenizer: Tokenizer,
    backend: Backend,
) -> None:
    weights, part = backend.weights, unfinished(path)
    length = min(config.window, sys.maxsize if weights == INT4 else _INT8_TOKENS)
    texts = [tokens[:length] for tokens in _calibration_texts(tokenizer)]
    total = (
        config.num_weights + config.ties_embeddings * config.shape.vocab_size * config.hidden_size
    )
    writer = PackedWriter(part, stamp)
    try:
        with _reporting(model, weights, path, total) as advance:

            def keep(spec: MatrixSpec, rounded: Callable[[], QuantisedMatrix]) -> None:
                if not (is_kept := writer.has(spec)):
                    writer.add(spec, rounded())
                advance(spec.num_weights, is_kept)

            quantise_model(config, model.open_checkpoint(), weights, texts, backend.device, keep)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            part.unlink()
        raise
    part.replace(path)


@contextmanager
def _reporting(
    model: ModelFiles, weights: NumberFormat, path: Path, total: int
) -> Iterator[Callable[[int, bool], None]]:
    """Yield a function that counts weights as done, either now or by an earlier start."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(
        f"Quantising to {weights.name}, once. It is kept as {path}\n"
        "After Ctrl-C, the next start keeps what is done."
    )
    done, timed, since = 0, 0, time.monotonic()

    def advance(count: int, is_kept: bool) -> None:
        nonlocal done, timed, since
        tenths, done = 10 * done // total, done + count
        # Kept matrices, and the embeddings that come first, say nothing of the others' pace.
        timed, since = (0, time.monotonic()) if is_kept or done == count else (timed + count, since)
        left = ""
        if timed > _TIMED_SHARE * total and done < total:
            minutes = (time.monotonic() - since) * (total - done) / timed / 60
            left = f", about {math.ceil(minutes)} min left"
        bar.update(task, completed=done, description=f"Quantising{left}")
        model.on_progress(f"Quantising to {weights.name}, once{left}", done / total)
        if not console.is_terminal and 10 * done // total > tenths:
            console.print(f"Quantising: {done / total:.0%}{left}")

    columns = "{task.description}", BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Quantising", total=total)
        yield advance


def _calibration_texts(tokenizer: Tokenizer) -> Iterator[list[int]]:
    """The file's chats are set apart by a line of `=`, and their turns by one of `-`."""
    text = (files("chatcore.llm.loading") / "calibration.txt").read_text("utf-8")
    for chat in text.split("\n=====\n"):
        turns = enumerate(chat.split("\n-----\n"))
        yield tokenizer.encode_chat(
            [Message("assistant" if n % 2 else "user", t) for n, t in turns]
        )


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
