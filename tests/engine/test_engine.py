"""The whole engine on real kernels. In float32 every greedy answer must equal transformers'."""

import pytest
from transformers import AutoModelForCausalLM

import tiny
from chatcore.engine.protocol import Finished, Sampling, Span
from chatcore.errors import EngineError, TooLongError
from chatcore.llm.loading import hardware
from chatcore.llm.template import Message
from chatcore.model import files
from runs import BLOCK_BYTES, Run, assert_no_leak, text
from waiting import stepping, wait_until


@pytest.fixture(params=["native", "torch"])
def any_backend(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(hardware, "installed_library", lambda: None)


def test_alone_cached_and_batched(tiny_model, load, any_backend):
    folder, oracle = tiny_model
    engine = load(folder).engine
    document = text(0, 300)
    first = Run(engine, document, 40).wait()
    again = Run(engine, document, 40).wait()
    assert first.tokens == again.tokens == tiny.oracle_greedy(oracle, document, 40)
    assert (first.cached, again.cached) == (0, 299)

    prompts = [document[:cut] + text(cut + 2, 9) for cut in (0, 31, 32, 33, 200, 300)]
    prompts.append(document + first.tokens + text(1, 5))
    runs = [Run(engine, prompt, 40) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == [
        tiny.oracle_greedy(oracle, p, 40) for p in prompts
    ]
    assert [run.cached for run in runs] == [0, 31, 32, 33, 200, 300, 339]
    assert_no_leak(engine)


def test_preempted(tiny_model, load, any_backend):
    folder, oracle = tiny_model
    engine = load(folder, kv_memory=8 * BLOCK_BYTES).engine
    prompts = [text(seed, 20 + 7 * seed) for seed in range(6)]
    with stepping(engine):
        runs = [Run(engine, prompt, 100) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == [
        tiny.oracle_greedy(oracle, p, 100) for p in prompts
    ]
    assert engine._engine.scheduler.num_preemptions > 0
    assert_no_leak(engine)


def test_the_real_model_alone_batched_cached_and_preempted(load):
    llm = load(tiny.REAL_MODEL, kv_memory=12_000_000)
    oracle = AutoModelForCausalLM.from_pretrained(files.locate(tiny.REAL_MODEL), dtype="float32")
    document = Message("system", tiny.SAMPLE.read_text()[:400])
    questions = ["When does the ferry leave?", "Write a poem.", "Where is the station?", "Hello"]
    prompts = [llm.tokenizer.encode_chat([document, Message("user", q)]) for q in questions]
    expected = [tiny.oracle_greedy(oracle, prompt, 40) for prompt in prompts]
    assert Run(llm.engine, prompts[0], 40).wait().tokens == expected[0]
    with stepping(llm.engine):
        runs = [Run(llm.engine, prompt, 40) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == expected
    assert min(run.cached for run in runs) > 100
    assert llm.engine._engine.scheduler.num_preemptions > 0


def test_a_seed_gives_the_same_answer_in_a_crowd(tiny_model, load):
    engine = load(tiny_model[0], kv_memory=8 * BLOCK_BYTES).engine

    def start(seed):
        return Run(engine, text(0, 40), 80, sampling=Sampling(temperature=1, seed=seed))

    alone = start(3).wait().tokens
    crowd = [run.wait().tokens for run in [start(seed) for seed in range(6)]]
    assert [tokens == alone for tokens in crowd] == [False, False, False, True, False, False]


def test_eight_readers_compute_a_cold_document_once(tiny_model, load):
    engine = load(tiny_model[0]).engine
    document, spans = text(0, 900), (Span(900, "document"),)
    with stepping(engine):
        runs = [
            Run(engine, document + text(n, 10), 1, f"user {n}", shared_spans=spans)
            for n in range(1, 9)
        ]
    assert [run.wait().cached for run in runs] == [0] + [896] * 7
    assert engine._engine.num_computed_tokens == 896 + 8 * 14


def test_only_the_shared_span_crosses_between_users(tiny_model, load):
    engine = load(tiny_model[0]).engine
    prompt, spans = text(0, 200), (Span(100, "document"),)
    Run(engine, prompt[:100], 0, "ann", shared_spans=spans).wait()
    assert Run(engine, prompt, 5, "ann", shared_spans=spans).wait().cached == 100
    assert Run(engine, prompt, 5, "bob", shared_spans=spans).wait().cached == 100
    assert Run(engine, prompt, 5, "ann", shared_spans=spans).wait().cached == 199
    assert Run(engine, prompt, 5, "eve").wait().cached == 0
    assert Run(engine, prompt, 5, "eve", shared_spans=(Span(100, "her copy"),)).wait().cached == 0


@pytest.mark.parametrize("steps", [0, 1, 30], ids=["queued", "reading", "decoding"])
def test_a_cancel_ends_within_a_step_and_harms_no_one(tiny_model, load, steps):
    folder, oracle = tiny_model
    engine = load(folder).engine
    prompt, other_prompt = text(0, 900), text(1, 10)
    with stepping(engine) as permits:
        other = Run(engine, other_prompt, 60)
        wait_until(lambda: engine._engine.scheduler.running)
        run = Run(engine, prompt, 100)
        for done in range(1, steps + 1):
            permits.release()
            wait_until(
                lambda done=done: (
                    len(other.tokens) == done and run.request.id in engine._engine._active
                )
            )
        engine.cancel(run.request)
        permits.release()
        assert run.wait().finished.reason == "cancelled"
    assert other.wait().tokens == tiny.oracle_greedy(oracle, other_prompt, 60)
    following = prompt + run.tokens + text(2, 5)
    assert Run(engine, following, 10).wait().tokens == tiny.oracle_greedy(oracle, following, 10)
    assert_no_leak(engine)


@pytest.mark.parametrize(("blocks", "limit", "name"), [(64, 1024, "window"), (4, 128, "KV pool")])
def test_under_at_and_over_the_limit(tiny_model, load, blocks, limit, name):
    folder, oracle = tiny_model
    engine = load(folder, kv_memory=blocks * BLOCK_BYTES).engine
    for length, count in [(limit - 1, 2), (limit, 1)]:
        run = Run(engine, text(0, length), 50).wait()
        assert run.tokens == tiny.oracle_greedy(oracle, text(0, length), count)
        assert run.finished.reason == "length"
    with pytest.raises(TooLongError, match=f"{limit + 1} tokens.*{name} holds {limit}"):
        Run(engine, text(0, limit + 1), 1)


def test_an_end_token_ends_the_answer(tiny_model, load):
    folder, oracle = tiny_model
    expected = tiny.oracle_greedy(oracle, text(0, 9), 4)
    run = Run(load(folder).engine, text(0, 9), 50, end_tokens=frozenset(expected[3:])).wait()
    assert (run.tokens, run.finished.reason) == (expected, "stop")


def test_a_failed_step_fails_its_requests_and_no_later_one(tiny_model, load):
    folder, oracle = tiny_model
    engine = load(folder).engine
    Run(engine, text(0, 50), 1).wait()
    engine._engine.runner.run = lambda plan: 1 / 0
    assert Run(engine, text(0, 70), 5).wait().finished == Finished(
        "error", "The model failed: division by zero"
    )
    del engine._engine.runner.run
    assert Run(engine, text(0, 70), 5).wait().tokens == tiny.oracle_greedy(oracle, text(0, 70), 5)
    assert_no_leak(engine)


def test_a_broken_engine_tells_everyone(tiny_model, load):
    engine = load(tiny_model[0]).engine
    engine._engine.scheduler.plan = None
    assert Run(engine, [5], 5).wait().finished.reason == "error"
    with pytest.raises(EngineError):
        Run(engine, [5], 5)
