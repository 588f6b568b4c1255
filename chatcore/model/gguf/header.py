"""Reads what a GGUF file says of itself and of its tensors, and names what is wrong with it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy
from transformers.integrations.gguf.reader import read_gguf_metadata

from chatcore.errors import ModelError


class StoredTensor(NamedTuple):
    shard: int
    type: str
    shape: list[int]
    offset: int


def read_metadata(path: Path) -> dict[str, Any]:
    """A list of strings, such as the vocabulary, is given as its length."""
    with _explaining_damage(path):
        return read_gguf_metadata(str(path))[0]


def list_tensors(paths: list[Path]) -> dict[str, StoredTensor]:
    tensors = {}
    for shard, path in enumerate(paths):
        with _explaining_damage(path):
            for each in gguf.GGUFReader(path).tensors:
                _require_known(each.tensor_type, path)
                shape = each.shape.tolist()[::-1]
                stored = StoredTensor(shard, each.tensor_type.name, shape, each.data_offset)
                tensors[each.name] = stored
    return tensors


def map_blocks(paths: list[Path], tensor: StoredTensor) -> numpy.ndarray:
    """Return uint8 [rows, blocks, bytes]. A vector's numbers are its rows."""
    num_inputs, num_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[tensor.type]]
    num_blocks = int(numpy.prod(tensor.shape[1:])) // num_inputs
    shape = tensor.shape[0], num_blocks, num_bytes
    return numpy.memmap(paths[tensor.shard], numpy.uint8, "c", tensor.offset, shape)


def dequantise(blocks: numpy.ndarray, type_name: str) -> numpy.ndarray:
    """Return float32 [rows, numbers]."""
    rows = numpy.ascontiguousarray(blocks).reshape(len(blocks), -1)
    return gguf.dequantize(rows, gguf.GGMLQuantizationType[type_name])


def _require_known(kind: gguf.GGMLQuantizationType, path: Path) -> None:
    try:
        dequantise(numpy.zeros((1, 1, gguf.GGML_QUANT_SIZES[kind][1]), numpy.uint8), kind.name)
    except NotImplementedError as error:
        raise _unknown_type(path, kind.name) from error


def _unknown_type(path: Path, name: str) -> ModelError:
    return ModelError(
        f"{path} has tensors of the type {name}, which Chatcore does not know. "
        "Take another quantisation, such as Q4_K_M, Q4_0 or Q8_0."
    )


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(
                    f"{path} is not a GGUF file. For a model in transformers' format, give its folder."
                )
        yield
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        if found := re.search(r"(\d+)\)? is not a valid GGMLQuantizationType", str(error)):
            raise _unknown_type(path, found[1]) from error
        if re.search("version|GGUF v|general.architecture", str(error)):
            raise ModelError(f"{path} cannot be read: {error}") from error
        raise ModelError(f"{path} is cut short, or damaged. Download it again.") from error
