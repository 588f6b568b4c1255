"""The mean KL divergence of each weight type's next-token distribution from float32's.

The text is cut as llama.cpp's `llama-perplexity -c 512` cuts it, so the figures can be compared:
into runs of 512 tokens, whose second halves are scored.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from chatcore.model import files
from chatcore.settings import SMALL_MODEL
from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_LOGITS, Segment
from chatcore_kernels.contract import block_elements
from steps import BY_NAME, make_backend, make_decoder

RUN_TOKENS = 512
HALF = RUN_TOKENS // 2
Scorer = Callable[[list[int]], Tensor]


def on_chatcore(model: str, instruction_set: str | None, formats: str) -> Scorer:
    weights, _, kv_bits = formats.partition("/")
    backend = make_backend(instruction_set, BY_NAME[weights], int(kv_bits) if kv_bits else None)
    config = (decoder := make_decoder(model, backend)).config
    table = list(range(RUN_TOKENS // BLOCK_TOKENS))
    kv = torch.zeros(len(table), block_elements(backend, config.shape), dtype=backend.kv_dtype)
    program = backend.compile(decoder.forward, config.shape, kv)

    def score(tokens: list[int]) -> Tensor:
        program([Segment(tokens[:HALF], 0, table, 0)])
        steps = (
            Segment(tokens[start : start + MAX_STEP_LOGITS], start, table, MAX_STEP_LOGITS)
            for start in range(HALF, RUN_TOKENS, MAX_STEP_LOGITS)
        )
        return torch.cat([program([step]).clone() for step in steps])

    return score


def on_transformers(model: str) -> Scorer:
    network = AutoModelForCausalLM.from_pretrained(files.locate(model), dtype=torch.float32)

    @torch.no_grad()
    def score(tokens: list[int]) -> Tensor:
        return network(torch.tensor([tokens]), logits_to_keep=HALF).logits[0]

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--runs", type=int, default=16)
    parser.add_argument("--backend", help="an instruction set; by default the fastest")
    parser.add_argument(
        "--weights",
        nargs="+",
        default=["bfloat16", "int8", "int4"],
        help="int4/16 has 16-bit KV, and gguf keeps a file's blocks",
    )
    args = parser.parse_args()
    tokens = AutoTokenizer.from_pretrained(files.locate(args.model)).encode(
        args.text.read_text("utf-8")
    )
    starts = range(0, len(tokens) - RUN_TOKENS + 1, RUN_TOKENS)[: args.runs]
    runs = [tokens[start : start + RUN_TOKENS] for start in starts]
    # A GGUF file is compared with its own weights in float32.
    is_gguf = files.is_gguf(files.locate(args.model))
    exactly = on_chatcore(args.model, None, "float32") if is_gguf else on_transformers(args.model)
    truths = list(map(exactly, runs))
    del exactly
    for weights in args.weights:
        score = on_chatcore(args.model, args.backend, weights)
        divergences, agreements = [], []
        for run, truth in zip(runs, truths, strict=True):
            # The last token has no successor to predict.
            exact, ours = (each[:-1].double().log_softmax(-1) for each in (truth, score(run)))
            divergences.append(float((exact.exp() * (exact - ours)).sum(-1).mean()))
            agreements.append(float((exact.argmax(-1) == ours.argmax(-1)).double().mean()))
        print(
            f"{weights}: mean KL divergence {statistics.mean(divergences):.2e}, "
            f"the same likeliest token {statistics.mean(agreements):.2%}"
        )


if __name__ == "__main__":
    main()
