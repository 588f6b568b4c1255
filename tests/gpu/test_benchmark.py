"""benchmarks/gpu.py: its compile check on a part of the variants, and all the rest in miniature."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from chatcore_kernels.formats import FLOAT16

pytest.importorskip("triton")

from chatcore_kernels.gpu.backend import TritonBackend
from devices import DEVICE

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# The first variant has the largest tiles. The last line shows that the check can fail.
COMPILE = """
import gpu_compile as check
assert check.report([80], check.DTYPES[:1], check.VARIANTS[2:3])
assert check.report([90], check.DTYPES[1:], check.VARIANTS[:1], [None])
check.MAX_SHARED_BYTES = 1000
assert not check.report([90], check.DTYPES[1:], check.VARIANTS[:1], [None])
"""


@pytest.mark.slow
def test_the_kernels_compile_once_and_fit_a_consumer_card(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", COMPILE],
        cwd=BENCHMARKS,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"^sm_80 .* [1-9]\d+ +\d+ +0$", result.stdout, re.MULTILINE)) == 14


def test_every_check_and_timing_runs(launches, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    monkeypatch.setattr("chatcore_kernels.gpu.self_test.check", lambda *_: None)  # Tested elsewhere
    import gpu

    model = {
        "vocab_size": 50,
        "hidden_size": 32,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    sizes = gpu.Sizes(
        model,
        prompt_tokens=8,
        answer_tokens=3,
        context=128,
        chunk_tokens=9,
        readers=(2,),
        pool_bytes=40_000,
        swap_bytes=10_000,
        uncached_bytes=64,
        rounds=1,
    )
    gpu.run(TritonBackend(FLOAT16, DEVICE), sizes)
    out = capsys.readouterr().out
    assert (out.count("ok: "), out.count("(goal: ")) == (7, 5)
