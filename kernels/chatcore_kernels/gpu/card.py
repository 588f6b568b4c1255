"""What the card at hand offers. It needs no Triton."""

import torch

from chatcore_kernels.formats import BFLOAT16, FLOAT16, NumberFormat

DEVICE = torch.device("cuda", 0)


def best_format() -> NumberFormat:
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return BFLOAT16 if has_bfloat16 else FLOAT16
