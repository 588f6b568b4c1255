"""The whole engine on the Triton kernels, padded steps and the pool of a GPU."""

import random
import time

import pytest
import torch

from chatcore_kernels.formats import FLOAT32

pytest.importorskip("triton")

import tiny
from chatcore.engine.cache.gpu_pool import GpuPool
from chatcore.engine.protocol import Sampling
from chatcore.engine.sampling import gpu_sampler
from chatcore.engine.sampling.drafts import Drafter
from chatcore_kernels.gpu.backend import TritonBackend
from devices import DEVICE, IS_ON_GPU, needs_gpu
from runs import Run, assert_no_leak, swap_out, text
from waiting import stepping

SIZES = {"head_dim": 16, "num_attention_heads": 3, "num_key_value_heads": 1}
BLOCK_BYTES = 2 * 2 * 32 * 16 * 4


@pytest.fixture
def start(load, monkeypatch, launches):
    def start(folder, **options):
        with monkeypatch.context() as patch:
            backend = TritonBackend(FLOAT32, DEVICE)
            patch.setattr("chatcore.llm.llm.choose_backend", lambda *_: backend)
            if not IS_ON_GPU:  # It is slow to interpret.
                patch.setattr("chatcore.llm.loading.start.bytes_left_for_pool", lambda _: 10**9)
            engine = load(folder, **{"kv_memory": 30 * BLOCK_BYTES} | options).engine
        assert isinstance(engine._engine.runner.pool, GpuPool)
        assert engine._engine.runner._sample is gpu_sampler.sample_step
        return engine

    return start


def test_cached_shared_and_swapped_answers_equal_those_of_transformers(tmp_path, start, launches):
    oracle = tiny.save_model(tmp_path, "qwen3", **SIZES)
    engine = start(tmp_path, host_memory=4 * BLOCK_BYTES)
    document = text(0, 140)
    assert Run(engine, document, 2).wait().tokens == tiny.oracle_greedy(oracle, document, 2)
    swap_out(engine)
    engine._engine.runner.pool.kv.fill_(float("nan"))

    prompts = [document + text(user, user) for user in range(1, 7)] + [text(7, 5)]
    with stepping(engine):
        runs = [Run(engine, prompt, 3) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == [
        tiny.oracle_greedy(oracle, p, 3) for p in prompts
    ]
    assert {tier for run in runs for tier in run.tiers} >= {"host", "disk"}
    assert {"_gather", "_scatter"} <= {name for name, _ in launches}
    assert_no_leak(engine)


@pytest.mark.parametrize(
    ("family", "options"), [("qwen2", {}), ("smollm3", {"no_rope_layer_interval": 2})]
)
def test_preempted_answers_equal_those_of_transformers(tmp_path, start, family, options):
    oracle = tiny.save_model(tmp_path, family, **SIZES, **options)
    engine = start(tmp_path, kv_memory=2 * BLOCK_BYTES)
    prompts = [text(0, 30), text(1, 29)]
    with stepping(engine):
        runs = [Run(engine, prompt, 6) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == [
        tiny.oracle_greedy(oracle, p, 6) for p in prompts
    ]
    assert engine._engine.scheduler.num_preemptions > 0


def test_a_seed_gives_the_cpus_answer_with_right_and_wrong_drafts(
    tmp_path, start, load, monkeypatch
):
    tiny.save_model(tmp_path, **SIZES)
    prompt, sampling = text(0, 4), Sampling(1.2, top_p=0.9, frequency_penalty=1, seed=5)
    expected = Run(load(tmp_path).engine, prompt, 10, sampling=sampling).wait().tokens

    def guess(_, tokens, least_chance, limit):
        return [*expected[len(tokens) - len(prompt) :][:2], 0][:limit]

    monkeypatch.setattr(Drafter, "guess", guess)
    engine = start(tmp_path)
    assert Run(engine, prompt, 10, sampling=sampling).wait().tokens == expected
    assert engine._engine.num_accepted_drafts == 6


@needs_gpu
def test_a_crowd_that_shares_swaps_and_stops_at_random(tmp_path, start):
    """Copies run on their own streams beside the steps, so a block reused too early would show."""
    oracle = tiny.save_model(tmp_path, **SIZES)
    sizes = {"kv_memory": 60 * BLOCK_BYTES, "host_memory": 60 * BLOCK_BYTES}
    engine = start(tmp_path, idle_seconds=0.01, **sizes)
    rng, tiers = random.Random(0), set()
    chats = [text(user % 3, 300) + text(10 + user, 5 * user) for user in range(24)]
    for _ in range(4):
        runs = [Run(engine, list(chat), 20) for chat in chats]
        for run in rng.sample(runs, 6):
            time.sleep(rng.random() / 100)
            engine.cancel(run.request)
        for chat, run in zip(chats, [run.wait() for run in runs], strict=True):
            assert run.tokens == tiny.oracle_greedy(oracle, chat, len(run.tokens))
            assert len(run.tokens) == 20 or run.finished.reason == "cancelled"
            chat += [*run.tokens, 7]
            tiers |= set(getattr(run, "tiers", ()))
    assert tiers == {"pool", "host", "disk"}
    assert_no_leak(engine)


@needs_gpu
def test_the_default_start_takes_the_kernels_and_most_of_the_card(tmp_path, load):
    tiny.save_model(tmp_path, **SIZES | {"head_dim": 128, "num_hidden_layers": 8})
    loaded = load(tmp_path, weights=None, kv_memory=None)
    engine, (free, total) = loaded.engine, torch.cuda.mem_get_info()
    assert isinstance(loaded.backend, TritonBackend)
    assert 0.07 * total < free < 0.15 * total
    runs = [Run(engine, text(user, 900), 50, sampling=Sampling(1, top_p=0.9)) for user in range(64)]
    assert {run.wait().finished.reason for run in runs} == {"length"}
