"""Check the GPU back end on this machine's card, and time it beside what it should match.

It needs torch, triton and transformers, and downloads nothing. The exit status is 1 if a check
fails; a goal that is missed is only marked.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

# So that a bare checkout will do
sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "kernels"))

import torch
import triton

import gpu_attention
import gpu_compile
import gpu_model
from chatcore_kernels.gpu import card
from chatcore_kernels.gpu.backend import TritonBackend
from gpu_common import Sizes


def run(backend: TritonBackend, sizes: Sizes) -> None:
    """Raises ValueError where a check fails."""
    print("\nCorrectness")
    model = gpu_model.RandomModel(backend, sizes)
    model.check()
    shape = model.decoder.config.shape
    gpu_attention.check(backend, shape, sizes)
    print("\nDecoding")
    model.time_decoding()
    print("\nSwapping")
    model.time_swaps()
    del model
    print("\nOne layer of attention: paged, against torch's SDPA on contiguous KV")
    gpu_attention.time_paging(backend, shape, sizes)
    print(f"\nOne layer of attention: a shared prefix of {sizes.context:,} tokens, against copies")
    gpu_attention.time_sharing(backend, shape, sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--compile-only",
        action="store_true",
        help="with no GPU: compile each kernel, and fail on a spill or too much shared memory",
    )
    args = parser.parse_args()
    print(f"torch {torch.__version__}, Triton {triton.__version__}")
    if triton.knobs.runtime.interpret:
        sys.exit("Unset TRITON_INTERPRET first.")
    if args.compile_only:
        sys.exit(0 if gpu_compile.report() else 1)
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU. --compile-only needs none.")
    backend = TritonBackend(card.best_format(), card.DEVICE)
    print(f"{torch.cuda.get_device_name()}, {backend.weights.name}")
    run(backend, Sizes())


if __name__ == "__main__":
    main()
