"""The tensors that C++ reads and writes, and the one way to their addresses."""

from __future__ import annotations

import torch
from torch import Tensor


def address(tensor: Tensor, dtype: torch.dtype) -> int:
    """The caller checks the size, and keeps `tensor` for as long as the address is in use."""
    if not tensor.is_cpu or tensor.dtype != dtype or not tensor.is_contiguous():
        raise ValueError(f"the CPU kernels need a contiguous {dtype} tensor in main memory")
    return tensor.data_ptr()


def scratch(*size: int) -> Tensor:
    """Float32, whatever default type and device the program around us has given torch."""
    return torch.empty(size, dtype=torch.float32, device="cpu")
