"""How much of a document is prefilled in one piece: by seconds and bytes, not by the window alone."""

from __future__ import annotations

from typing import NamedTuple

from chatcore.llm.loading import choices
from chatcore.model.config import ModelConfig
from chatcore.settings import Settings
from chatcore_kernels.contract import Backend
from chatcore_kernels.cpu import limits
from chatcore_kernels.cpu.backend import CpuBackend

_WHOLE_SECONDS = 120
_SECTION_SECONDS = 25
_SHARE_OF_PEAK = 0.7
_STEP_TOKENS = 512
_CHAT_TOKENS = 1536  # This many stay free for turns, an excerpt and the answer.
# These rates are assumed where there are no kernels to measure with.
_TORCH_OPERATIONS_PER_SECOND = {"cpu": 100e9, "cuda": 10e12}


class SectionSizes(NamedTuple):
    """Both sizes are in tokens."""

    whole: int  # Documents up to this are not cut.
    section: int


def operations_per_second(settings: Settings, backend: Backend) -> float:
    """The rate is measured only once, since other sizes would leave every cached section useless."""
    if not isinstance(backend, CpuBackend):
        return _TORCH_OPERATIONS_PER_SECOND[backend.device.type]
    key = f"operations a second with {backend.arithmetic} on {backend.kernels.num_threads} threads"
    rate = choices.recall(settings, key)
    if not (isinstance(rate, float) and rate > 0):
        # Some of many short rounds escape whatever else is running.
        rate = limits.operations_per_second(
            backend.kernels, backend.weights, rounds=60, turns=400_000
        )
        choices.remember(settings, key, rate)
    return rate


def size_sections(config: ModelConfig, pool_tokens: int, rate: float) -> SectionSizes:
    def prefilled_in(seconds: float) -> int:
        lengths = range(2 * _STEP_TOKENS, config.window, _STEP_TOKENS)
        affordable = _SHARE_OF_PEAK * rate * seconds
        return max(
            (n for n in lengths if n * config.operations(n // 2) <= affordable),
            default=2 * _STEP_TOKENS,
        )

    # The size is rounded to a power of two, since the pool's size follows the memory that happens to be free.
    pool = 1 << (pool_tokens.bit_length() - 1)
    capacity = min(config.window, pool)
    whole = min(capacity - min(_CHAT_TOKENS, capacity // 4), prefilled_in(_WHOLE_SECONDS))
    return SectionSizes(whole, min(whole * 2 // 3, prefilled_in(_SECTION_SECONDS)))
