"""Runs the embedder, the reranker and the entailment model, with transformers' own encoders."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from chatcore.errors import ModelError
from chatcore.model.encoder_files import MODELS, WEIGHTS, Encoder, folder_of

_MAX_TOKENS: dict[Encoder, int] = {"embedder": 128, "reranker": 160, "entailer": 256}
_MAX_CHARACTERS = 2000  # No more than this is tokenised, since the rest would be cut off.
_loaded: dict[Encoder, EncoderModel] = {}
_loading = threading.Lock()


class Tokenised(NamedTuple):
    ids: list[int]
    type_ids: list[int]


def load_encoder(encoder: Encoder) -> EncoderModel:
    """Each is loaded at its first use, and then serves every engine of the process."""
    with _loading:
        if encoder not in _loaded:
            try:
                _loaded[encoder] = EncoderModel(encoder)
            except Exception as error:  # The libraries' errors have no common base.
                raise ModelError(
                    f"{MODELS[encoder]} cannot be loaded: {error}. Delete its folder in the "
                    "Hugging Face cache, or start with --no-encoders."
                ) from error
        return _loaded[encoder]


class EncoderModel:
    """Any thread may use it."""

    def __init__(self, encoder: Encoder) -> None:
        from sentencepiece import SentencePieceProcessor
        from tokenizers import Tokenizer
        from transformers import AutoModel, AutoModelForSequenceClassification
        from transformers.utils import logging

        if not (folder := folder_of(encoder)):
            raise FileNotFoundError("it is not downloaded")
        self._encoder = encoder
        self._tokenizer: Any
        if encoder == "embedder":
            # The tokenizers library takes 280 MB for this vocabulary, and SentencePiece 30.
            self._tokenizer = SentencePieceProcessor(str(folder / "sentencepiece.bpe.model"))
        else:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(_MAX_TOKENS[encoder])
        logging.disable_progress_bar()
        kind: Any = AutoModel if encoder == "embedder" else AutoModelForSequenceClassification
        self._model = kind.from_pretrained(folder, dtype=torch.float32).eval()
        self._model.set_input_embeddings(_StoredEmbeddings(folder / WEIGHTS))
        # The weights are mapped, and reading them now spares the engine's thread the wait.
        self.run([self.tokenise(["a", "b"])])

    def tokenise(self, texts: Sequence[str]) -> Tokenised:
        """The embedder takes one text, and the others a pair."""
        cut = [text[:_MAX_CHARACTERS] for text in texts]
        if self._encoder != "embedder":
            encoding = self._tokenizer.encode(*cut)
            return Tokenised(encoding.ids, encoding.type_ids)
        # XLM-RoBERTa's ids are SentencePiece's plus one, but for <s> 0, </s> 2 and <unk> 3.
        pieces = self._tokenizer.encode(cut[0])[: _MAX_TOKENS["embedder"] - 2]
        ids = [0, *(piece + 1 if piece else 3 for piece in pieces), 2]
        return Tokenised(ids, [0] * len(ids))

    def split(self, text: str) -> list[tuple[str, int]]:
        """Only the embedder does this. The pieces are of even length, and there is at least one."""
        ids = self._tokenizer.encode(text, out_type=str)
        count = math.ceil(len(ids) / (_MAX_TOKENS["embedder"] - 2))
        if count <= 1:
            return [(" ".join(text.split()), max(1, len(ids)))]
        size = math.ceil(len(ids) / count)
        pieces = (ids[start : start + size] for start in range(0, len(ids), size))
        return [(self._tokenizer.decode(each), len(each)) for each in pieces]

    @torch.inference_mode()
    def run(self, batch: Sequence[Tokenised]) -> list[list[float]]:
        """Return a unit vector, a logit of relevance, or the chances of the labels, for each."""
        width = max(len(each.ids) for each in batch)

        def padded(rows: list[list[int]]) -> Tensor:
            return torch.tensor([row + [0] * (width - len(row)) for row in rows])

        mask = padded([[1] * len(each.ids) for each in batch])
        output = self._model(
            input_ids=padded([each.ids for each in batch]),
            token_type_ids=padded([each.type_ids for each in batch]),
            attention_mask=mask,
        )[0]
        if self._encoder == "embedder":
            output = torch.nn.functional.normalize((output * mask[..., None]).sum(1))
        elif self._encoder == "entailer":
            labels = self._model.config.label2id
            output = output.softmax(1)[:, [labels["entailment"], labels["contradiction"]]]
        return output.tolist()


class _StoredEmbeddings(torch.nn.Module):
    """Reads each token's row from the file. Mapped, the tables would take up to 800 MB of memory."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
        (table,) = (each for name, each in header.items() if "word_embeddings" in name)
        if table["dtype"] != "F32":
            raise ValueError(f"its embeddings are in {table['dtype']}")
        self._start = 8 + size + table["data_offsets"][0]
        self._row_bytes = 4 * table["shape"][1]

    def forward(self, ids: Tensor) -> Tensor:
        distinct, places = ids.unique(return_inverse=True)
        rows = bytearray()
        with self._path.open("rb", buffering=0) as file:
            for token in distinct.tolist():
                file.seek(self._start + token * self._row_bytes)
                rows += file.read(self._row_bytes)
        return torch.frombuffer(rows, dtype=torch.float32).view(len(distinct), -1)[places]
