"""Says which of a checkpoint's tensors make each matrix, vector and number of a decoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from chatcore.model.checkpoint import Checkpoint

Role = Literal["embeddings", "head", "plain", "gated"]


class Part(NamedTuple):
    """The matrix of one module of the checkpoint, or a rectangle of it."""

    module: str
    shape: tuple[int, int]
    rows: slice = slice(None)
    columns: slice = slice(None)

    def read(self, checkpoint: Checkpoint) -> Tensor:
        return checkpoint.read_part(f"{self.module}.weight", self.shape, self.rows, self.columns)


@dataclass(frozen=True, eq=False)
class MatrixSpec:
    """Some parts, stacked. A gated matrix has its gate's rows first."""

    parts: tuple[Part, ...]
    role: Role = "plain"

    @property
    def name(self) -> str:
        first = self.parts[0]
        corner = [str(each.start) for each in (first.rows, first.columns) if each.start]
        return " ".join([self.role, first.module, *corner])

    @property
    def width(self) -> int:
        return len(range(self.parts[0].shape[1])[self.parts[0].columns])

    @property
    def num_weights(self) -> int:
        return self.width * sum(len(range(part.shape[0])[part.rows]) for part in self.parts)

    def read(self, checkpoint: Checkpoint) -> Tensor:
        return checkpoint.stack([part.read(checkpoint) for part in self.parts])

    def read_bias(self, checkpoint: Checkpoint) -> Tensor | None:
        """The checkpoint decides, since Qwen2 has biases that its config does not mention."""
        if not any(f"{part.module}.bias" in checkpoint for part in self.parts):
            return None
        return torch.cat(
            [checkpoint.read(f"{it.module}.bias", it.shape[0])[it.rows] for it in self.parts]
        )


@dataclass(frozen=True, eq=False)
class VectorSpec:
    read: Callable[[Checkpoint], Tensor]


@dataclass(frozen=True, eq=False)
class NumberSpec:
    name: str


Spec = MatrixSpec | VectorSpec | NumberSpec
# Each spec has what a back end made of it. None stands for itself.
Weights = dict[Spec | None, Any]


def specs_in(part: object) -> Iterator[Spec]:
    """Find the specs in a dataclass or a tuple, at any depth."""
    if isinstance(part, Spec):
        yield part
    elif is_dataclass(part) or type(part) is tuple:
        for each in part if isinstance(part, tuple) else vars(part).values():
            yield from specs_in(each)
