import torch

from chatcore_kernels.contract import block_elements
from chatcore_kernels.formats import FORMATS


def format_of(dtype):
    return FORMATS[str(dtype).removeprefix("torch.")]


def poison(kv):
    """These bits are NaN in every float type, and so in the scales of integers too."""
    kv.view(torch.uint8).fill_(255)
    return kv


def poisoned_pool(backend, shape, num_blocks):
    size = num_blocks, block_elements(backend, shape)
    return poison(torch.empty(size, dtype=backend.kv_dtype, device=backend.device))
