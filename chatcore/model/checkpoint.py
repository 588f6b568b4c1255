"""Reads tensors by name from safetensors files."""

from __future__ import annotations

import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from chatcore.errors import ModelError


class Checkpoint:
    def __init__(self, paths: list[Path]) -> None:
        self._places: dict[str, tuple[Path, str]] = {}  # Each has its file, and its name there.
        self._stack = torch.empty(0)
        for path in paths:
            try:
                with safe_open(path, "pt") as file:
                    self._places |= {_text_name(name): (path, name) for name in file.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise ModelError(f"The weights in {path} are damaged: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def has_module(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self._places)

    def stack(self, parts: list[Tensor]) -> Tensor:
        """Valid until the next call: faulting in new memory each time would double a load's time."""
        if len(parts) == 1:
            return parts[0]
        dtypes = {part.dtype for part in parts}
        self._stack = self._stack.resize_(0).to(dtypes.pop() if len(dtypes) == 1 else torch.float32)
        return torch.cat(parts, out=self._stack)

    def read(self, name: str, *shape: int) -> Tensor:
        if name not in self:
            raise ModelError(f"The model's weights lack {name}.")
        # Opened anew each time: a file that stayed mapped would count as a second copy in memory.
        path, stored_name = self._places[name]
        with safe_open(path, "pt") as file:
            tensor: Tensor = file.get_tensor(stored_name)
        if tensor.shape != shape:
            raise ModelError(
                f"The model's {name} has the shape {tuple(tensor.shape)}, "
                f"but its config.json implies {shape}."
            )
        return tensor

    def read_part(self, name: str, shape: tuple[int, int], rows: slice, columns: slice) -> Tensor:
        return self.read(name, *shape)[rows, columns]


def _text_name(name: str) -> str:
    """Beside a vision tower, the text model's names have one of several prefixes."""
    return re.sub(r"^language_model\.|(?<=^model\.)language_model\.", "", name)
