"""Reads tensors by name from safetensors files."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from chatcore.errors import ModelError


class Checkpoint:
    def __init__(self, paths: list[Path]) -> None:
        self._paths: dict[str, Path] = {}
        self._stack = torch.empty(0)
        for path in paths:
            try:
                with safe_open(path, "pt") as file:
                    self._paths.update(dict.fromkeys(file.keys(), path))
            except (SafetensorError, OSError) as error:
                raise ModelError(f"The weights in {path} are damaged: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def read_stacked(self, heights: dict[str, int], width: int) -> Tensor:
        """Valid until the next call: faulting in new memory each time would double a load's time."""
        parts = [self.read(name, height, width) for name, height in heights.items()]
        if len(parts) == 1:
            return parts[0]
        dtypes = {part.dtype for part in parts}
        self._stack = self._stack.resize_(0).to(dtypes.pop() if len(dtypes) == 1 else torch.float32)
        return torch.cat(parts, out=self._stack)

    def read(self, name: str, *shape: int) -> Tensor:
        if name not in self:
            raise ModelError(f"The model's weights lack {name}.")
        # Opened anew each time: a file that stayed mapped would count as a second copy in memory.
        with safe_open(self._paths[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        if tensor.shape != shape:
            raise ModelError(
                f"The model's {name} has the shape {tuple(tensor.shape)}, "
                f"but its config.json implies {shape}."
            )
        return tensor
