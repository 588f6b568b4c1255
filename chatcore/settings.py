"""What a user chooses at start-up."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Weights = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the machine."""

    model: str = DEFAULT_MODEL
    weights: Weights = "bfloat16"
    kv_memory: int | None = None
    threads: int | None = None
