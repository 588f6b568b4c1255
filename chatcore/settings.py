"""What a user chooses at start-up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_MAX_TOKENS = 512  # Of an answer outside a chat
WORDS_ALONE = "Without the encoders, documents are searched and answers checked by words alone."
Weights = Literal["float32", "bfloat16", "int8", "int4"]
Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Settings:
    """Sizes are in bytes. None leaves the choice to the machine."""

    data_dir: Path
    model: str | None = None
    weights: Weights | None = None
    kv_memory: int | None = None
    host_memory: int | None = None
    disk_cache: int | None = None
    idle_seconds: float = 60.0
    threads: int | None = None
    users: int = 1  # How many are expected, for the choice of model
    device: Device = "auto"
    kv_bits: int | None = None
    encoders: bool = True
    database: str | None = None
    replicas: int | None = None
    ray: str | None = None

    @property
    def cache_folder(self) -> Path:
        return self.data_dir / "kv-cache"

    @property
    def choices_file(self) -> Path:
        return self.data_dir / "choices.json"
