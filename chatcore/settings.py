"""What a user chooses at start-up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_IDLE_SECONDS = 60.0
Weights = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Settings:
    """Sizes are in bytes. None leaves the choice to the machine."""

    data_dir: Path
    model: str = DEFAULT_MODEL
    weights: Weights = "bfloat16"
    kv_memory: int | None = None
    host_memory: int | None = None
    disk_cache: int | None = None
    idle_seconds: float = DEFAULT_IDLE_SECONDS
    threads: int | None = None

    @property
    def cache_folder(self) -> Path:
        return self.data_dir / "kv-cache"
