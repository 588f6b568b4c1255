"""Finds a model's quantised weights, and makes them if they are missing or of no use."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import torch
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress

from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.template import Message
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model.assets import asset_path, cannot_keep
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
    weights, part = backend.weights, path.with_name(f"{path.name}.part")
    length = min(config.window, sys.maxsize if weights == INT4 else _INT8_TOKENS)
    texts = [tokens[:length] for tokens in _calibration_texts(tokenizer)]
    total = (
        config.num_weights + config.ties_embeddings * config.shape.vocab_size * config.hidden_size
    )
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Quantising to {weights.name}, once. It is kept as {path}")
    try:
        with part.open("wb") as file, Progress(console=console, transient=True) as bar:
            writer, task = PackedWriter(file), bar.add_task("Quantising", total=total)

            def keep(spec: MatrixSpec, matrix: QuantisedMatrix) -> None:
                writer.add(spec, matrix)
                tenths = bar.tasks[0].percentage // 10
                bar.advance(task, spec.num_weights)
                model.on_progress(
                    f"Quantising to {weights.name}, once", bar.tasks[0].percentage / 100
                )
                if not console.is_terminal and bar.tasks[0].percentage // 10 > tenths:
                    console.print(f"Quantising: {bar.tasks[0].percentage:.0f}%")

            checkpoint = model.open_checkpoint()
            quantise_model(config, checkpoint, weights, texts, backend.device, keep)
            writer.finish(stamp)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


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
