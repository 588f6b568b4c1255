"""With rounded activations, a sum's last bit would change an answer. So none may differ."""

import pytest

from chatcore.engine.protocol import Sampling
from chatcore_kernels.contract import block_bytes
from formats import poison
from runs import Run, assert_no_leak, swap_out, text
from waiting import stepping

DOCUMENT = text(0, 600)
PROMPTS = [DOCUMENT[:cut] + text(cut + 1, 9) for cut in (0, 33, 255, 300, 599, 600)]


@pytest.fixture(params=[("int4", None), ("int4", 16), ("int8", None)], ids=str)
def start(request, load, tiny_model):
    weights, kv_bits = request.param
    return lambda **options: load(tiny_model[0], weights=weights, kv_bits=kv_bits, **options)


def ask(engine, prompt, scope="user"):
    return Run(engine, prompt, 60, scope, sampling=Sampling(temperature=1, seed=len(prompt)))


def ask_together(engine):
    with stepping(engine):  # Otherwise one may end before the next is asked.
        return [ask(engine, prompt) for prompt in PROMPTS]


def test_an_answer_is_the_same_alone_in_a_crowd_and_preempted(start):
    llm = start(disk_cache=0)
    alone = [ask(llm.engine, prompt, str(n)).wait().tokens for n, prompt in enumerate(PROMPTS)]
    crowd = ask_together(llm.engine)
    assert [run.wait().tokens for run in crowd] == alone
    assert crowd[-1].cached > 500

    engine = start(kv_memory=24 * block_bytes(llm.backend, llm.config.shape), disk_cache=0).engine
    assert [run.wait().tokens for run in ask_together(engine)] == alone
    assert engine._engine.scheduler.num_preemptions > 0
    assert_no_leak(engine)


@pytest.mark.parametrize(("options", "tier"), [({}, "host"), ({"host_memory": 0}, "disk")])
def test_an_answer_is_the_same_after_a_swap(start, options, tier):
    engine = start(**options).engine
    before = ask(engine, DOCUMENT).wait()
    swap_out(engine)
    poison(engine._engine.runner.pool.kv)
    after = ask(engine, DOCUMENT).wait()
    assert (after.tokens, after.tiers) == (before.tokens, {tier: 599})


def test_kv_of_one_width_is_never_read_as_the_other(load, tiny_model):
    cached, sizes = [], []
    for kv_bits in (None, 16, 8):
        llm = load(tiny_model[0], weights="int4", kv_bits=kv_bits)
        cached.append(ask(llm.engine, DOCUMENT).wait().cached)
        sizes.append(block_bytes(llm.backend, llm.config.shape))
        llm.close()
    assert cached[:2] == [0, 0]
    # For each token, layer and head there are 12 keys, 12 values and two scales.
    assert sizes == [32 * 2 * 2 * (24 * width + 8) for width in (1, 2, 1)]
