"""Drives an engine with token ids."""

import random
import threading
import time

import tiny
from chatcore.engine.protocol import TIERS, Finished, ListTags, Progress, Request, Token
from waiting import wait_until

BLOCK_BYTES = 2 * 2 * 2 * 32 * 12 * 4  # Of the tiny model in float32


class Run:
    def __init__(self, engine, prompt, count, scope="user", **options):
        self.request = Request(prompt, count, scope, **options)
        self.tokens, self.done = [], threading.Event()
        engine.submit(self.request, self.receive)

    def receive(self, event):
        match event:
            case Token(token):
                self.tokens.append(token)
            case Progress(cached, _):
                self.cached, self.tiers = sum(cached.values()), cached
            case Finished():
                self.finished = event
                self.done.set()

    def wait(self):
        assert self.done.wait(120)
        return self


def text(seed, length):
    return random.Random(seed).choices(range(2, tiny.VOCABULARY), k=length)


def assert_no_leak(engine):
    engine.call(ListTags())  # A turn of the engine's thread
    assert engine._engine.tiers.num_obtainable == engine._engine.runner.pool.num_blocks


def swap_out(engine):
    """Ages all that is unheld past the idle time, and waits until it is swapped and saved."""

    def age():
        for node in engine._engine.tiers.unheld:
            node.last_used -= 10**6

    engine._engine._commands.put(age)
    settle(engine)


def settle(engine):
    def is_settled(future):
        tiers = engine._engine.tiers
        future.set_result(
            not (
                tiers.leaving
                or tiers.mirror.unsaved
                or (tiers.unheld and next(iter(tiers.unheld)).last_used < time.time() - 10**5)
                or engine._engine.workers.num_pending
                or engine._engine.scheduler.wanted
            )
        )

    wait_until(lambda: engine._engine._await(is_settled))


def tier_of(engine, *tags):
    """The slowest tier that holds a block of the newest prompt with one of these tags."""
    inner = engine._engine
    tiers = inner._ask(lambda: {node.tier for node in inner.tiers.tree.latest_path(list(tags))})
    return max(tiers, key=TIERS.index, default=None)
