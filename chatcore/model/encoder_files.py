"""Names the three small models that search and check by meaning, and finds their files."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import huggingface_hub as hub

from chatcore.model import download, files

Encoder = Literal["embedder", "reranker", "entailer"]
MODELS: dict[Encoder, str] = {
    "embedder": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "entailer": "cross-encoder/nli-deberta-v3-small",
}
DOWNLOAD_BYTES = 1_100_000_000
WEIGHTS = "model.safetensors"


def folder_of(encoder: Encoder) -> Path | None:
    """The weights are downloaded last, so a folder that has them is complete."""
    weights = hub.try_to_load_from_cache(MODELS[encoder], WEIGHTS)
    return Path(weights).parent if isinstance(weights, str) else None


def are_here() -> bool:
    return all(map(folder_of, MODELS))


def fetch() -> None:
    for encoder, name in MODELS.items():
        if not folder_of(encoder):
            files.fetch_weights(name, download.fetch_small_files(name))
