"""Families with windows, recurrences or LongRoPE, through the whole engine."""

import pytest
import torch

import families
from chatcore.engine.protocol import Forget, Span
from chatcore.errors import ModelError
from runs import Run, assert_no_leak, swap_out, text


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    models = {}

    def get(name):
        if name not in models:
            folder = tmp_path_factory.mktemp(name)
            models[name] = folder, families.save(folder, name)
        return models[name]

    return get


def assert_greedy(oracle, run):
    """Each token is the likeliest after all before it, by transformers with no cache."""
    prompt = run.wait().request.prompt
    assert len(run.tokens) == run.request.max_new_tokens
    with torch.no_grad():
        logits = oracle(torch.tensor([prompt + run.tokens[:-1]]), use_cache=False).logits
    assert logits[0, len(prompt) - 1 :].argmax(1).tolist() == run.tokens


def computed(engine):
    return engine._engine.num_computed_tokens


@pytest.mark.parametrize("name", [*families.WITH_STATE, "granite", "phi3", "mistral-windowed"])
@pytest.mark.parametrize("tier", ["host", "disk"])
def test_answers_are_transformers_when_batched_cached_and_swapped(saved, load, name, tier):
    folder, oracle = saved(name)
    engine = load(folder, host_memory=10**8 if tier == "host" else 0).engine
    runs = [Run(engine, text(0, 200) + text(n, 30 * n), 20) for n in range(1, 4)]
    for run in runs:
        assert_greedy(oracle, run)
    swap_out(engine)
    for run in runs:
        earlier = run.request.prompt + run.tokens
        assert_greedy(oracle, again := Run(engine, earlier + text(9, 5), 20))
        assert again.tiers[tier] and again.cached >= len(earlier) - 7
    assert_no_leak(engine)


@pytest.mark.parametrize("name", families.WITH_STATE)
def test_a_document_is_read_once_across_users_edits_and_restarts(saved, load, name):
    (folder, oracle), document = saved(name), text(0, 650)
    shared, total = {"shared_spans": (Span(650, "document"),)}, 0
    for start in range(2):
        llm = load(folder)
        users = [f"user {start} {n}" for n in range(3)]
        runs = [Run(llm.engine, document + text(each, 40), 5, each, **shared) for each in users]
        for run in runs:
            assert_greedy(oracle, run)
        edit = Run(llm.engine, runs[0].request.prompt[:-30] + text(1, 30), 5, users[0], **shared)
        assert_greedy(oracle, edit)
        total += computed(llm.engine)
        llm.close()
    assert total <= 650 + 8 * (10 + 40 + 5)


@pytest.mark.parametrize("name", ["gemma3_text", "qwen3_5_text"])
def test_a_client_that_marks_no_document_has_little_of_it_read_again(saved, load, name):
    engine, document = load(saved(name)[0]).engine, text(0, 800)
    cached = [Run(engine, document + text(n, 70), 2).wait().cached for n in range(1, 4)]
    assert cached == [0, 608, 800]


@pytest.mark.parametrize("name", families.WITH_STATE)
def test_a_state_is_not_reused_in_another_scope_or_after_deletion(saved, load, name):
    engine, prompt = load(saved(name)[0]).engine, text(0, 100)
    assert [Run(engine, prompt, 2, user, tag=user).wait().cached for user in "aba"] == [0, 0, 96]
    swap_out(engine)
    engine.call(Forget(["a", "b"], "deleted"))
    assert len(engine._engine.tiers.tree.by_digest) == 1
    assert not list(engine._engine.disk.folder.glob("*.kv"))


@pytest.mark.parametrize("name", families.WITH_STATE)
def test_drafts_are_accepted_and_refused_with_the_same_answer(saved, load, name, monkeypatch):
    folder, oracle = saved(name)
    engine = load(folder).engine
    answer = Run(engine, text(0, 60), 60, "first").wait().tokens

    def guess(sequence, least_chance, limit):
        """Three tokens are right, and the fourth is wrong."""
        right = answer[sequence.num_new_tokens :][:5]
        return [2 + (token + 1) % 200 if n == 3 else token for n, token in enumerate(right)][:limit]

    monkeypatch.setattr("chatcore.engine.sequence.Sequence.guess", guess)
    before = engine._engine.num_accepted_drafts
    assert_greedy(oracle, Run(engine, text(0, 60), 60, "second"))
    assert engine._engine.num_accepted_drafts - before > 35


def test_a_windowed_layer_holds_no_more_for_a_longer_chat(saved, load):
    engine, sizes = load(saved("gemma3_text")[0]).engine, []
    for length in (320, 960):
        Run(engine, text(length, length), 0, tag=str(length), is_bulk=True).wait()
        nodes = engine._engine.tiers.tree._by_tag[str(length)]
        sizes.append(sum(node.key.tokens[0] > 10**6 for node in nodes))
    # A block holds two layers. Each of the three windows has 40 + 127 tokens, in six pages.
    assert engine._engine.runner.pool.block_bytes == 2 * 2 * 2 * 32 * 16 * 4
    assert sizes[0] == 2 * 6 and sizes[1] <= 2 * sizes[0]


def test_a_chat_that_outgrows_long_ropes_short_frequencies_is_computed_again(saved, load):
    folder, oracle = saved("phi3")
    engine, tokens = load(folder).engine, text(0, 120)
    run = Run(engine, list(tokens), 20).wait()
    with torch.no_grad():
        for _ in range(20):
            tokens.append(int(oracle(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert run.tokens == tokens[120:]
    assert Run(engine, tokens[:100], 1).wait().cached == 99
    assert Run(engine, tokens, 1).wait().cached == 139


@pytest.mark.parametrize("name", ["gemma4_text", "qwen3_5_text"])
def test_in_int4_an_answer_does_not_depend_on_its_batch_or_a_swap(saved, load, name):
    engine = load(saved(name)[0], weights="int4").engine
    prompts = [text(n, 250 + 40 * n) for n in range(4)]
    alone = [Run(engine, each, 30, "alone").wait().tokens for each in prompts]
    runs = [Run(engine, each, 15, "together") for each in prompts]
    firsts = [run.wait().tokens for run in runs]
    swap_out(engine)
    runs = [Run(engine, a + b, 15, "together") for a, b in zip(prompts, firsts, strict=True)]
    assert [first + run.wait().tokens for first, run in zip(firsts, runs, strict=True)] == alone


def test_a_pool_with_no_room_for_the_state_is_refused(saved, load):
    with pytest.raises(ModelError, match="state needs a KV pool of"):
        load(saved("qwen3_5_text")[0], kv_memory=50_000)
