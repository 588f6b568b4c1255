from collections import Counter

import pytest

from chatcore.cluster.routing import Router, rank
from chatcore.engine.protocol import EngineInfo, Request, Span

BOTH = [0, 1]
LENGTH = 3000


def router_of(count):
    return Router(EngineInfo(8192, 1000, 32, {"pool": 10_000, "host": 0, "disk": 0}, 0, count))


def question(document, number, user="ada", **fields):
    prompt = [document] * LENGTH + [number] * 100
    return Request(
        prompt, 64, user, (Span(LENGTH, f"document:{document}"),), tag=f"chat:{number}", **fields
    )


def test_a_document_stays_at_home_until_waiting_costs_more_than_reading():
    router = router_of(2)
    chosen = [
        router.place(question(1, number, f"user {number}"), BOTH).replica for number in range(40)
    ]
    home = rank("document:1", BOTH)[0]
    assert chosen.index(1 - home) == pytest.approx(LENGTH / 164, abs=1)


def test_two_documents_with_one_home_go_apart_and_stay_there():
    router, homes = (
        router_of(2),
        {number: rank(f"document:{number}", BOTH)[0] for number in range(9)},
    )
    pair = [number for number, home in homes.items() if home == homes[0]][:2]
    chosen = {
        (it, router.place(question(it, number), BOTH).replica) for it in pair for number in range(4)
    }
    assert len(chosen) == len(dict(chosen)) == len({replica for _, replica in chosen}) == 2


def test_a_batch_spreads_though_only_a_few_rows_run_at_once():
    router, running, counts = router_of(4), [], Counter()
    for number in range(400):
        running.append(router.place(question(1, number, is_bulk=True), range(4)))
        counts[running[-1].replica] += 1
        for each in running:
            each.advance(LENGTH)
        if len(running) > 8:
            router.remove(running.pop(0))
    assert min(counts[replica] for replica in range(4)) > 80


def test_a_new_replica_takes_only_its_share_of_the_documents():
    moved = [
        rank(str(key), range(5))[0]
        for key in range(1000)
        if rank(str(key), range(5))[0] != rank(str(key), range(4))[0]
    ]
    assert set(moved) == {4} and 150 < len(moved) < 250


def test_a_flood_does_not_drive_another_user_from_their_document():
    router, home = router_of(2), rank("document:1", BOTH)[0]
    router.learn(home, question(1, 0), LENGTH)
    for number in range(100):
        router.place(Request([number] * 100, 64, "greedy"), [home])
    assert router.place(question(1, 0), BOTH).replica == home


def test_nobodys_route_depends_on_anothers_text():
    router = router_of(2)
    for replica in BOTH:
        router.remove(router.place(Request([replica] * 999, 0, "ada"), [replica]))
    assert [router.choose(Request([each] * 999, 9, "ada"), BOTH).replica for each in BOTH] == BOTH
    assert len({router.choose(Request([each] * 999, 9, "bo"), BOTH).replica for each in BOTH}) == 1


def test_a_long_prompt_that_has_been_read_drives_nobody_from_their_document():
    router, home = router_of(2), rank("document:1", BOTH)[0]
    router.learn(home, question(1, 0), LENGTH)
    placement = router.place(Request([7] * 8000, 64, "bo"), [home])
    assert router.choose(question(1, 0), BOTH).replica != home
    placement.advance(8000)
    assert router.choose(question(1, 0), BOTH).replica == home
