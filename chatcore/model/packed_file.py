"""The file that keeps a model's quantised matrices, and that later starts map into memory.

It holds each matrix's input scales and panels, then a JSON index, then the index's length and CRC.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import struct
import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from chatcore.model.specs import MatrixSpec
from chatcore_kernels.formats import FORMATS
from chatcore_kernels.quantised import QuantisedMatrix, padded

_PAGE_BYTES = 4096
_END = struct.Struct("<QI")


class PackedWriter:
    """After each matrix the file is complete as far as it goes, so a later writer can go on."""

    def __init__(self, path: Path, stamp: str) -> None:
        self._path, self._stamp = path, stamp
        try:
            begun = PackedFile(path, stamp)
            self._entries, self._checksum, self._end = begun.entries, begun.checksum, begun.end
        except (FileNotFoundError, ValueError):
            path.write_bytes(b"")
            self._entries, self._checksum, self._end = {}, 0, 0

    def has(self, spec: MatrixSpec) -> bool:
        return spec.name in self._entries

    def add(self, spec: MatrixSpec, matrix: QuantisedMatrix) -> None:
        sizes = matrix.num_inputs, matrix.num_outputs, matrix.is_gated
        self._entries[spec.name] = [matrix.format.name, self._end, *matrix.panels.shape, *sizes]
        padding = torch.zeros(
            -(matrix.input_scales.nbytes + matrix.panels.nbytes) % _PAGE_BYTES, dtype=torch.uint8
        )
        data = torch.cat([matrix.input_scales.view(torch.uint8), matrix.panels.flatten(), padding])
        self._checksum = (self._checksum + _checksum(data, self._end)) % 2**64
        listed = {"stamp": self._stamp, "checksum": self._checksum, "matrices": self._entries}
        index = json.dumps(listed).encode()
        parts = data.numpy().data, index + _END.pack(len(index), zlib.crc32(index))
        try:
            self._write(parts)
        except (KeyboardInterrupt, SystemExit):
            self._write(parts)  # The last index is overwritten by now, and all would be lost.
            raise
        self._end += len(data)

    def _write(self, parts: tuple[memoryview, bytes]) -> None:
        with self._path.open("r+b") as file:
            file.seek(self._end)
            file.writelines(parts)


class PackedFile:
    def __init__(self, path: Path, stamp: str) -> None:
        """Raises ValueError if the file is damaged, cut short, or was made with another `stamp`."""
        with path.open("rb") as file:
            # The pages are never written. torch warns of memory that could not be.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        length, crc = _END.unpack(memory[-_END.size :].rjust(_END.size))
        end = len(memory) - _END.size - length
        if end <= 0 or end % _PAGE_BYTES or zlib.crc32(listed := memory[end : -_END.size]) != crc:
            raise ValueError("it is damaged, or was not written to its end")
        index = json.loads(listed)
        if index["stamp"] != stamp:
            raise ValueError("it was made of other weights, or by another release")
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has huge pages for files.
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._bytes = torch.frombuffer(memory, dtype=torch.uint8, count=end)
        self.checksum: int = index["checksum"]
        if _checksum(self._bytes, 0) % 2**64 != self.checksum:
            raise ValueError("it is damaged")
        self.entries: dict[str, list[Any]] = index["matrices"]
        self.end = end  # The index begins here.

    def matrix(self, spec: MatrixSpec) -> QuantisedMatrix:
        name, start, num_panels, panel_bytes, *sizes = self.entries[spec.name]
        middle = start + 4 * padded(spec.width)
        panels = self._bytes[middle : middle + num_panels * panel_bytes].view(num_panels, -1)
        scales = self._bytes[start:middle].view(torch.float32)
        return QuantisedMatrix(FORMATS[name], panels, scales, *sizes)


def _checksum(data: Tensor, start: int) -> int:
    """Sum each page's words, and weigh it by its place. Unlike a CRC, this runs at memory's speed."""
    sums = data.view(torch.int64).view(-1, _PAGE_BYTES // 8).sum(1)
    places = torch.arange(len(sums)) + start // _PAGE_BYTES
    return int((sums * (2 * places + 1)).sum())
