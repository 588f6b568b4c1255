"""Reads tensors by name from safetensors files."""

from __future__ import annotations

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from chatcore.errors import ModelError


class Checkpoint:
    def __init__(self, paths: list[Path]) -> None:
        self._paths: dict[str, Path] = {}
        for path in paths:
            try:
                with safe_open(path, "pt") as file:
                    self._paths.update(dict.fromkeys(file.keys(), path))
            except (SafetensorError, OSError) as error:
                raise ModelError(f"The weights in {path} are damaged: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._paths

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
