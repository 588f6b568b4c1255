"""Decides whether a GPU is used, with which back end, and how large its KV pool is."""

from __future__ import annotations

import logging

import torch

from chatcore.errors import ModelError
from chatcore.model.config import ModelConfig
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.formats import FLOAT32, FORMATS, NumberFormat
from chatcore_kernels.gpu import card, self_test
from chatcore_kernels.reference import TorchBackend

# Where no model is named, the self-test uses the sizes of SmolLM3-3B.
_USUAL_VARIANT = self_test.Variant(
    ModelShape(1, 16, 4, 128, 1, 1e-6, torch.logspace(0, -6, 64)), 2048, has_head_norms=False
)
# A profiling step cannot show fragments, or kernels that load later.
_SLACK_BYTES = 200_000_000
_SHARE_LEFT_TO_OTHERS = 0.08  # The desktop needs some of the GPU's memory too.
_log = logging.getLogger(__name__)


class Fallback(TorchBackend):
    """torch on a GPU, because the kernels cannot be used."""

    def __init__(
        self, cause: str, floats: NumberFormat, quantised: NumberFormat | None, kv_bits: int | None
    ) -> None:
        super().__init__(floats, card.DEVICE, quantised, kv_bits)
        self.cause = cause


def is_wanted(settings: Settings) -> bool:
    if settings.device == "cpu":
        return False
    is_present = torch.cuda.is_available()
    fault = _device_fault() if is_present else "torch finds none, or was built without CUDA"
    if fault and settings.device == "cuda":
        raise ModelError(f"--device cuda needs a working NVIDIA GPU: {fault}.")
    if fault and is_present:
        _log.warning("The GPU does not work, so Chatcore uses the CPU: %s.", fault)
    return not fault


def choose_backend(settings: Settings, config: ModelConfig | None) -> TorchBackend:
    """Choose the kernels if they pass their self-test in this model's sizes, and else torch."""
    wanted = FORMATS[settings.weights or "bfloat16"]
    formats = wanted if wanted.is_quantised else None, settings.kv_bits
    if settings.weights == "float32":
        return Fallback("they take no float32 weights", FLOAT32, *formats)
    floats, variant = card.best_format(), _USUAL_VARIANT
    if config and not config.architecture.is_plain:
        return Fallback("they lack some of this model's layers", floats, *formats)
    if config:
        has_head_norms = bool(getattr(config.architecture.layers[0].mixer, "query_norm", None))
        variant = self_test.Variant(config.shape, config.hidden_size, has_head_norms)
    try:
        from chatcore_kernels.gpu.backend import TritonBackend

        backend = TritonBackend(floats, card.DEVICE, *formats)
        self_test.check(backend, variant)
    except Exception as error:  # Triton, the compilers that it calls, and CUDA raise many kinds.
        _log.info("The GPU kernels failed their self-test", exc_info=True)
        cause = summarise(error)
    else:
        torch.cuda.empty_cache()  # Or the trial's memory would count against the model.
        return backend
    if _device_fault():  # Some errors leave CUDA unusable for the rest of the process.
        raise ModelError(f"The GPU failed its self-test: {cause}. Use --device cpu.")
    torch.cuda.empty_cache()
    return Fallback(cause, floats, *formats)


def is_integrated(device: torch.device) -> bool:
    """Such a GPU has the machine's memory, and counts cached files in it as used."""
    return device.type == "cuda" and bool(torch.cuda.get_device_properties(device).is_integrated)


def size_pool(settings: Settings, left: int, block_bytes: int) -> int:
    """Return the number of KV blocks, where the model and its steps leave `left` bytes."""
    room = max(0, left - _SLACK_BYTES)
    wanted = settings.kv_memory
    if wanted is None:
        for_others = int(_SHARE_LEFT_TO_OTHERS * torch.cuda.mem_get_info()[1])
        wanted = max(room - for_others, room // 2, block_bytes)
    if wanted > room:
        advice = "Give a smaller --kv-memory" if room >= block_bytes else "Try a smaller model"
        raise ModelError(
            f"The KV pool needs {format_size(wanted)}, but the model leaves {format_size(room)} "
            f"of the GPU's memory. {advice}, or close other programs that use the GPU."
        )
    return wanted // block_bytes


def summarise(error: BaseException) -> str:
    """Triton wraps the real cause in errors that quote its source."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _device_fault() -> str | None:
    """Say why the GPU does not work. It may be too old for this build of torch."""
    try:
        torch.get_device_module(card.DEVICE).synchronize()
        torch.ones(1, device=card.DEVICE).sum().item()
    except RuntimeError as error:
        return summarise(error)
    return None
