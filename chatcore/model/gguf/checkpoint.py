"""Reads a GGUF file's tensors by transformers' names, and undoes what llama.cpp's converter did."""

from __future__ import annotations

import json
import re
from itertools import groupby
from pathlib import Path

import gguf
import numpy
import torch
from torch import Tensor

from chatcore.errors import ModelError
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.gguf.folder import read_index
from chatcore.model.gguf.header import StoredTensor, dequantise, map_blocks
from chatcore.model.specs import MatrixSpec, Part
from chatcore_kernels.cpu.gguf import BLOCK_TYPES, Blocks, GgufMatrix, round_to_q8_0
from chatcore_kernels.quantised import PANEL_COLUMNS

_ROTATING_PAIRS = ("granite", "llama", "smollm3")  # Their RoPE turns neighbours, and not halves.
_ADDING_ONE = ("gemma3", "qwen35")  # Their norms are stored with the 1 that the model adds.
_ROWS_AT_ONCE = 1024  # A vocabulary's worth of floats would take gigabytes.


class GgufCheckpoint(Checkpoint):
    def __init__(self, folder: Path) -> None:
        super().__init__([])
        index, self._config = read_index(folder), json.loads((folder / "config.json").read_bytes())
        self._paths = list(map(Path, index["paths"]))
        self._tensors = {name: StoredTensor(*each) for name, each in index["tensors"].items()}
        self._architecture = index["architecture"]
        known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
        num_layers = self._config["num_hidden_layers"]
        self._names = gguf.get_tensor_name_map(known[self._architecture], num_layers)

    def __contains__(self, name: str) -> bool:
        return self._stored_name(name) in self._tensors

    def read(self, name: str, *shape: int) -> Tensor:
        stored = self._find(name, shape)
        values = _floats(map_blocks(self._paths, stored), stored.type)
        values = values[self._row_order(name, shape[0])].view(shape)
        if name.endswith("A_log"):
            return (-values).log()
        is_raised = name.endswith("norm.weight") and not name.endswith("linear_attn.norm.weight")
        return values - 1 if is_raised and self._architecture in _ADDING_ONE else values

    def read_part(self, name: str, shape: tuple[int, int], rows: slice, columns: slice) -> Tensor:
        blocks, kind = self._read_blocks(name, shape, rows, columns)
        return _floats(blocks, kind)

    def matrix(self, spec: MatrixSpec) -> GgufMatrix:
        """Blocks that the kernels read stay as they are. All else is rounded to Q8_0."""
        parts = [self._for_kernels(part) for part in spec.parts]
        runs = [_join(list(run)) for _, run in groupby(parts, lambda each: each.type)]
        if any(spec.role == "gated" or len(run.data) % PANEL_COLUMNS for run in runs[:-1]):
            runs = [round_to_q8_0(spec.read(self))]
        return GgufMatrix(runs, spec.width)

    def _for_kernels(self, part: Part) -> Blocks:
        blocks, kind = self._read_blocks(f"{part.module}.weight", *part[1:])
        if kind in BLOCK_TYPES:
            return Blocks(BLOCK_TYPES[kind], torch.from_numpy(blocks))
        pieces = numpy.split(blocks, range(_ROWS_AT_ONCE, len(blocks), _ROWS_AT_ONCE))
        return _join([round_to_q8_0(_floats(each, kind)) for each in pieces])

    def _read_blocks(
        self, name: str, shape: tuple[int, int], rows: slice, columns: slice
    ) -> tuple[numpy.ndarray, str]:
        """Return uint8 [rows, blocks, bytes] and their type, which is F32 if a block had to be cut."""
        stored = self._find(name, shape)
        blocks, kind = map_blocks(self._paths, stored), stored.type
        wanted = self._column_order(name, shape[1])[columns].numpy()
        if not numpy.array_equal(wanted, numpy.arange(shape[1])):
            size = shape[1] // blocks.shape[1]
            whole = wanted[::size] // size
            if numpy.array_equal(wanted, (whole[:, None] * size + numpy.arange(size)).flatten()):
                blocks = blocks.take(whole, axis=1)
            else:
                values = dequantise(blocks, kind).take(wanted, axis=1)
                blocks, kind = values[..., None].view(numpy.uint8), "F32"
        order = self._row_order(name, shape[0])
        is_kept = torch.equal(order, torch.arange(shape[0]))
        return blocks[rows if is_kept else order[rows].numpy()], kind

    def _find(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        if name not in self:
            raise ModelError(f"The model's weights lack {self._stored_name(name) or name}.")
        stored = self._tensors[self._stored_name(name)]
        if [n for n in stored.shape if n != 1] != [n for n in shape if n != 1]:
            raise ModelError(
                f"The model's {self._stored_name(name)} has the shape {tuple(stored.shape)}, "
                f"but its metadata implies {shape}."
            )
        return stored

    def _stored_name(self, name: str) -> str:
        name = re.sub(r"layer_scalar$", r"\g<0>.weight", name.replace("dt_bias", "dt_proj.bias"))
        return self._names.get_name(name, try_suffixes=(".weight", ".bias")) or ""

    def _row_order(self, name: str, count: int) -> Tensor:
        """Give each of transformers' rows its place in the file."""
        order = torch.arange(count)
        if self._architecture in _ROTATING_PAIRS and re.search(r"\.[qk]_proj\.", name):
            return order.view(-1, self._config["head_dim"] // 2, 2).transpose(1, 2).flatten()
        if re.search(r"linear_attn\.(in_proj_qkv|conv1d)", name):
            keys = 2 * self._config["linear_num_key_heads"] * self._config["linear_key_head_dim"]
            return torch.cat([order[:keys], self._by_key_head(order[keys:])])
        is_by_value_head = re.search(r"linear_attn\.(in_proj_|A_log|dt_bias)", name)
        return self._by_key_head(order) if is_by_value_head else order

    def _column_order(self, name: str, count: int) -> Tensor:
        order = torch.arange(count)
        return self._by_key_head(order) if "linear_attn.out_proj" in name else order

    def _by_key_head(self, order: Tensor) -> Tensor:
        """In the file a delta layer's key heads take turns. Here each one's value heads are together."""
        keys, values = self._config["linear_num_key_heads"], self._config["linear_num_value_heads"]
        return order.view(values // keys, keys, -1).transpose(0, 1).flatten()


def _floats(blocks: numpy.ndarray, kind: str) -> Tensor:
    return torch.from_numpy(dequantise(blocks, kind))


def _join(parts: list[Blocks]) -> Blocks:
    first, *rest = parts
    return Blocks(first.type, torch.cat([each.data for each in parts])) if rest else first
