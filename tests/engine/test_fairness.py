"""One user's hundred requests beside another's one, counted in steps and rows."""

import pytest

import tiny
from chatcore.engine.protocol import CountAhead
from chatcore.engine.step_budget import Budget
from runs import BLOCK_BYTES, Run, assert_no_leak, text
from waiting import stepping, wait_until


@pytest.mark.parametrize("num_blocks", [16, 1000], ids=["a full pool", "all places taken"])
def test_a_hundred_requests_do_not_hold_up_anothers_one(tiny_model, load, num_blocks):
    engine = load(
        tiny_model[0], kv_memory=num_blocks * BLOCK_BYTES, host_memory=0, disk_cache=0
    ).engine
    engine._engine._times.budget = lambda: Budget(16, 512, 1)
    plans, run = [], engine._engine.runner.run

    def record(plan):
        plans.append({sequence.request.id: count for sequence, count in plan.chunks.items()})
        if len(plans) == 20:
            others.append(Run(engine, text(1000, 40), 10, "other"))
        return run(plan)

    others, engine._engine.runner.run = [], record
    many = [Run(engine, text(seed, 20), 40) for seed in range(100)]
    for each in many:
        each.wait()
    (one,) = others
    steps = [index for index, plan in enumerate(plans) if one.request.id in plan]
    assert steps[-1] < 20 + 10 + 40 // 4 + 10
    assert max(sum(plans[index].values()) for index in steps) <= 8 + 1 + 16
    for each in (one, many[0], many[63], many[99]):
        assert each.tokens == tiny.oracle_greedy(
            tiny_model[1], each.request.prompt, each.request.max_new_tokens
        )
    assert_no_leak(engine)


def test_those_who_wait_know_their_place(tiny_model, load):
    engine = load(tiny_model[0], kv_memory=8 * BLOCK_BYTES).engine
    with stepping(engine) as permits:
        runs = [Run(engine, text(seed, 200), 5, user) for seed, user in enumerate("aaab")]
        permits.release()
        wait_until(
            lambda: [engine.call(CountAhead(each.request.id)) for each in runs] == [0, 2, 3, 1]
        )


def test_in_a_full_room_a_prompt_does_not_wait_for_its_users_other_requests(tiny_model, load):
    engine = load(tiny_model[0]).engine
    engine._engine._times.budget = lambda: Budget(16, 512, 1)
    with stepping(engine) as permits:
        writers = [Run(engine, text(seed, 2), 900, str(seed)) for seed in range(9)]
        permits.release(4)
        wait_until(lambda: all(each.tokens for each in writers))
        Run(engine, text(20, 900), 0, "reader")
        questions = [Run(engine, text(21, 10), 1, user) for user in ("reader", "0")]
        permits.release(5)
        wait_until(lambda: all(each.tokens for each in questions))
