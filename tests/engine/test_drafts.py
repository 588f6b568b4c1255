"""Speculation must save steps and change no token."""

import pytest
from transformers import AutoModelForCausalLM

import tiny
from chatcore.engine.protocol import Sampling
from chatcore.engine.sampling.drafts import MAX_DRAFT_TOKENS, Drafter
from chatcore.engine.step_budget import StepTimes
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.template import Message
from chatcore.model import files
from runs import BLOCK_BYTES, Run, assert_no_leak, text


def test_the_longest_match_wins_and_then_the_latest():
    assert Drafter().guess([1, 2, 3, 7, 9, 2, 3, 8, 1, 2, 3], 0, 2) == [7, 9]
    assert Drafter().guess([2, 3, 7, 2, 3, 8, 5, 2, 3], 0, 2) == [8, 5]
    assert Drafter().guess([1, 2, 3], 0, 5) == []


def test_a_rewrite_goes_on_near_where_it_last_copied():
    tokens, drafter = [1, 2, 3, 4, 5, 9, 20, 21, *range(100, 200), 9, 30, 31, 0], Drafter()
    for token in [1, 2, 3, 4, 50, 9]:
        tokens.append(token)
        guess = drafter.guess(tokens, 0, 2)
    assert (guess, Drafter().guess(tokens, 0, 2)) == ([20, 21], [30, 31])


def test_a_repeating_end_goes_on_repeating():
    assert Drafter().guess([9, 1, 2, 1, 2], 0, 99) == ([1, 2] * 9)[:MAX_DRAFT_TOKENS]


def test_drafts_grow_while_they_are_right_and_stop_while_they_are_wrong():
    document, copier, writer = list(range(1000, 1100)), Drafter(), Drafter()
    lengths = [len(copier.guess(document + document[:n], 0.2, 99)) for n in range(1, 50)]
    assert (lengths[0], lengths[-1]) == (0, MAX_DRAFT_TOKENS)
    assert lengths == sorted(lengths)
    # Each pair of tokens has been seen before, and never goes on as it did then.
    tokens = [token for n in range(40) for token in (1, 2, 100 + n)]
    guesses = [writer.guess(tokens[:n], 0.2, 99) for n in range(1, len(tokens))]
    assert guesses[4] and not guesses[-1]


def with_right_guesses(monkeypatch, answers, every):
    """A random model never quotes, so the drafts come from its known answers."""

    def guess(self, tokens, least_chance, limit):
        whole = next(each for each in answers if each[: len(tokens)] == tokens)
        return [t if i % every else 2 for i, t in enumerate(whole)][len(tokens) :][: min(limit, 9)]

    monkeypatch.setattr(Drafter, "guess", guess)


@pytest.mark.parametrize("blocks", [8, 64], ids=["preempted", "roomy"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.3},
        {"temperature": 0.7, "frequency_penalty": 1, "repetition_penalty": 2},
    ],
)
def test_any_sampling_gives_the_tokens_of_single_steps(
    tiny_model, load, monkeypatch, options, blocks
):
    engine = load(tiny_model[0], kv_memory=blocks * BLOCK_BYTES).engine
    prompts, sampling = [text(n, 20 + 5 * n) for n in range(4)], Sampling(seed=1, **options)
    monkeypatch.setattr(Drafter, "guess", lambda *_: [])
    expected = [Run(engine, p, 90, "alone", sampling=sampling).wait().tokens for p in prompts]
    answers = [prompt + tokens for prompt, tokens in zip(prompts, expected, strict=True)]
    with_right_guesses(monkeypatch, answers, every=7)
    runs = [Run(engine, prompt, 90, sampling=sampling) for prompt in prompts]
    assert [run.wait().tokens for run in runs] == expected
    assert engine._engine.num_accepted_drafts > 150

    # What wrong drafts left in the blocks is never reused.
    monkeypatch.setattr(Drafter, "guess", lambda *_: [])
    following = Run(engine, answers[-1], 10).wait()
    assert following.tokens == tiny.oracle_greedy(tiny_model[1], answers[-1], 10)
    assert following.cached == len(answers[-1]) - 1
    assert_no_leak(engine)


def test_a_draft_stops_before_an_end_token(tiny_model, load, monkeypatch):
    folder, oracle = tiny_model
    expected = tiny.oracle_greedy(oracle, text(0, 9), 12)
    with_right_guesses(monkeypatch, [text(0, 9) + expected], every=99)
    engine, rows = load(folder).engine, []
    monkeypatch.setattr(
        engine._engine._times, "record", lambda num_tokens, _: rows.append(num_tokens)
    )
    run = Run(engine, text(0, 9), 50, end_tokens=frozenset(expected[3:4])).wait()
    assert (run.tokens, run.finished.reason) == (expected[:4], "stop")
    assert (engine._engine.num_accepted_drafts, rows) == (2, [9, 3])


def test_the_real_model_quotes_in_few_steps_and_stops_at_a_stop_string(load):
    llm = load(tiny.REAL_MODEL)
    passage = "The ferry leaves the north quay at seven, and dogs must stay on the lower deck. " * 3
    prompt = llm.tokenizer.encode_chat([Message("user", "Repeat this text.")])
    prompt += llm.tokenizer._encoder.encode(passage.strip())
    oracle = AutoModelForCausalLM.from_pretrained(files.locate(tiny.REAL_MODEL), dtype="float32")
    assert Run(llm.engine, prompt, 30).wait().tokens == tiny.oracle_greedy(oracle, prompt, 30)
    assert llm.engine._engine.num_accepted_drafts > 15
    answer = llm.generate(prompt, GenerationOptions(30, stop=(" north",)))
    answer.wait()
    assert (answer.text, answer.receipt.answer_tokens) == (" The ferry leaves the", 5)


def test_a_crowd_that_never_had_a_short_step_gets_the_usual_budget():
    times = StepTimes(may_draft=True)
    times.record(100, 0.6)
    assert times.budget() == (26, 83, pytest.approx(0.15))


def test_a_streaming_step_lasts_a_few_plain_ones():
    times = StepTimes(may_draft=True)
    times.record(1, 0.03)
    times.record(100, 0.29)
    assert times.budget() == (41, 172, pytest.approx(0.0029 / 0.03))
    assert StepTimes(may_draft=False).budget().draft_cost == 1
