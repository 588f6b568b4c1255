"""The real scheduler, tree and tiers against fakes in which every KV cell is a hash of its prefix.

As a script it runs many seeds: `python tests/simulation.py 100000`.
"""

import logging
import multiprocessing
import random
import sys
from collections import Counter

from chatcore.engine.cache.disk import Outcome
from chatcore.engine.cache.tiers import SwapOptions, Tiers
from chatcore.engine.protocol import Request, Span
from chatcore.engine.scheduler import Scheduler
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import Budget
from chatcore.engine.traits import ModelTraits
from chatcore.tokens import common_length

BLOCK = 4
GARBAGE = "garbage"
DOCUMENTS = {"document:a": [1, 2, 1, 2, 1, 1, 2, 2, 1], "document:b": [1, 2, 1, 2, 2, 1]}


def cells_of(sequence, draft=()):
    """A cell depends on the scopes of its prefix too, so reuse across scopes is a wrong read."""
    cells, state = [], sequence.is_long
    spans = sequence.request.shared_spans
    for position, token in enumerate([*sequence.tokens, *draft]):
        scope = (
            10 + len(DOCUMENTS[spans[0].scope])
            if spans and position < spans[0].end
            else int(sequence.request.scope)
        )
        cells.append(state := hash((state, token, scope)))
    return cells


class FakePool:
    def __init__(self, num_blocks, batch_blocks):
        self.num_blocks, self.batch_blocks = num_blocks, batch_blocks
        self.blocks = [[GARBAGE] * BLOCK for _ in range(num_blocks)]

    def copy_out(self, picks):
        return [self.blocks[block][:count] + [GARBAGE] * (BLOCK - count) for block, count in picks]

    def copy_in(self, loads):
        for buffer, block in loads:
            self.blocks[block] = list(buffer)

    def give_back(self, block):
        self.blocks[block] = [GARBAGE] * BLOCK


class FakeDisk:
    fingerprint = b"model"

    def __init__(self, rng, capacity, failure_rate):
        self.rng, self.capacity, self.failure_rate = rng, capacity, failure_rate
        self.files = {}  # Least recently used first

    def read(self, digest):
        is_damaged = self.rng.random() < self.failure_rate
        return None if is_damaged or digest not in self.files else self.files[digest][1]

    def save(self, path, payloads):
        keep = [entry.digest for entry in path]
        gone = [digest for digest in keep if digest not in self.files and digest not in payloads]
        num_saved, error = 0, ""
        for entry in path:
            if entry.digest in self.files:
                stored, data = self.files[entry.digest]
                self.files[entry.digest] = entry._replace(tags=entry.tags | stored.tags), data
            else:
                if entry.digest in gone:
                    break
                if self.rng.random() < self.failure_rate:
                    error = "the disk failed"
                    break
                if len(self.files) >= self.capacity:
                    gone += self.remove([digest for digest in self.files if digest not in keep][:1])
                if len(self.files) >= self.capacity:
                    break
                assert entry.parent in self.files or entry.parent == self.fingerprint
                self.files[entry.digest] = entry, payloads[entry.digest]
            num_saved += 1
        for digest in reversed(keep[:num_saved]):
            self.files[digest] = self.files.pop(digest)
        return Outcome(num_saved, gone, error)

    def remove(self, digests):
        doomed = list(digests)
        for digest in doomed:
            self.files.pop(digest, None)
            doomed += [
                d
                for d, (entry, _) in self.files.items()
                if entry.parent == digest and d not in doomed
            ]
        return doomed

    def forget(self, tags):
        for digest, (entry, data) in self.files.items():
            self.files[digest] = entry._replace(tags=entry.tags.difference(tags)), data
        return self.remove([digest for digest, (entry, _) in self.files.items() if not entry.tags])


class FakeWorkers:
    """Jobs run late and out of order, but for writes, and are reported later still."""

    def __init__(self, rng, failure_rate):
        self.rng, self.failure_rate = rng, failure_rate
        self.speeds = {lane: rng.choice([0.15, 0.6, 1.0]) for lane in ("copy", "read", "write")}
        self.jobs, self.reports = [], []

    def run(self, lane, job, then):
        self.jobs.append((lane, job, then))

    def work(self):
        jobs, self.jobs, is_write_late = self.jobs, [], False
        for lane, job, then in jobs:
            if self.rng.random() >= self.speeds[lane] or (lane == "write" and is_write_late):
                is_write_late |= lane == "write"
                self.jobs.append((lane, job, then))
            else:
                fails = lane != "write" and self.rng.random() < self.failure_rate / 4
                self.reports.append((then, None if fails else job()))

    def report(self):
        reports, self.reports = self.reports, []
        for then, result in reports:
            then(result)


class Simulation:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now = 0
        self.failure_rate = rng.choice([0, 0, 0.05, 0.4])
        self.traits = ModelTraits(long_after=rng.choice([11, 1000, 1000]))
        if seed % 2:
            self.traits = ModelTraits(rng.randint(1, 3), rng.randint(5, 20), rng.random() < 0.5)
        self.capacity = rng.choice([4, 6, 9, 16]) * BLOCK
        num_blocks = self.capacity // BLOCK + self.traits.reserved_blocks
        self.pool = FakePool(num_blocks, batch_blocks=1 + seed % 3)
        self.disk = FakeDisk(rng, rng.choice([0, 3, 12, 1000]), self.failure_rate)
        self.options = SwapOptions(rng.choice([0, 1, 5, 1000]), rng.choice([0, 3, 15, 1000]))
        self.histories = {}  # Of each chat: its user, its spans and its tokens
        self.forgotten = set()
        self.kept = {}  # Of each chat: the tokens that no tier may have lost
        self.is_disk_trusted = True
        self.owed = {}  # Of each request: how many of its tokens must therefore be reused
        self.counts = Counter()
        self.boot()

    def boot(self):
        self.workers = FakeWorkers(self.rng, self.failure_rate)
        self.tiers = Tiers(self.pool, self.disk, self.workers, self.options, lambda: self.now)
        self.scheduler = Scheduler(self.tiers, BLOCK, self.traits)
        for block in range(self.pool.num_blocks):
            self.pool.give_back(block)
        entries = sorted(
            (entry for entry, _ in self.disk.files.values()), key=lambda entry: entry.depth
        )
        self.tiers.mirror.adopt(entries)

    def run(self):
        for _ in range(60):
            self.act()
            self.step()
        for _ in range(20_000):
            if not (
                self.active() or self.workers.jobs or self.workers.reports or self.tiers.leaving
            ):
                break
            self.step()
        else:
            raise AssertionError("it never came to rest")
        assert self.tiers.num_obtainable == self.pool.num_blocks
        on_disk = {tag for entry, _ in self.disk.files.values() for tag in entry.tags}
        in_tree = {tag for node in self.tiers.tree.by_digest.values() for tag in node.tags}
        assert not self.forgotten & (on_disk | in_tree)
        self.counts["preemptions"] += self.scheduler.num_preemptions
        return self.counts

    def active(self):
        return self.scheduler.running + self.scheduler.waiting

    def act(self):
        rng, choice = self.rng, self.rng.random()
        chat = rng.choice([None, *self.histories])
        if choice < 0.3:
            self.submit(chat)
        elif choice < 0.36 and self.active():
            self.scheduler.remove(rng.choice(self.active()))
        elif choice < 0.44 and chat:
            self.scheduler.wanted = self.tiers.tree.latest_path([chat])
        elif choice < 0.46 and chat:
            del self.histories[chat]
            self.forget(chat, then=lambda: self.forgotten.add(chat))
        elif choice < 0.465:
            self.forget(rng.choice(list(DOCUMENTS)), then=lambda: None)
            self.excuse_losses()
        elif choice < 0.475:
            self.boot()  # A kill and a restart
            self.excuse_losses()
        elif choice < 0.485 and self.disk.files:
            self.disk.remove([rng.choice(list(self.disk.files))])  # By another process
            self.excuse_losses()
        elif choice > 0.99:
            self.stop_cleanly()
            self.boot()

    def excuse_losses(self):
        self.kept, self.owed, self.is_disk_trusted = {}, {}, False

    def stop_cleanly(self):
        for sequence in self.active():
            self.scheduler.remove(sequence)
        self.tiers.save_all()
        self.tiers.mirror.write_next()
        while self.workers.jobs or self.workers.reports:
            self.workers.work()
            self.workers.report()
            self.tiers.mirror.write_next()
        if self.disk.capacity < 1000:
            self.excuse_losses()

    def forget(self, tag, then):
        for sequence in self.active():
            if tag in (
                sequence.request.tag,
                *(span.scope for span in sequence.request.shared_spans),
            ):
                self.scheduler.remove(sequence)
        self.tiers.forget([tag], then)

    def submit(self, chat):
        rng = self.rng
        if chat is None:
            chat, document = f"chat:{self.now}", rng.choice([None, *DOCUMENTS])
            spans = (Span(len(DOCUMENTS[document]), document),) if document else ()
            self.histories[chat] = rng.choice("12"), spans, DOCUMENTS.get(document, [])
        user, spans, history = self.histories[chat]
        if rng.random() < 0.2:
            history = history[: rng.randint(spans[0].end if spans else 0, len(history))]  # An edit
        prompt = history + rng.choices([1, 2], k=rng.randint(0, 5))
        if 0 < len(prompt) <= self.capacity:
            sequence = Sequence(
                Request(
                    prompt,
                    rng.randint(0, 9),
                    user,
                    spans,
                    tag=chat,
                    is_background=rng.random() < 0.1,
                )
            )
            self.scheduler.add(sequence)
            kept = self.kept.get(chat, [])
            common = common_length(prompt[:-1], kept)
            if len(prompt) > self.traits.long_after or len(kept) >= self.traits.long_after:
                common = 0
            if self.traits.state_blocks:  # Only a turn's end is sure to have its snapshot.
                self.owed[sequence] = common if common == len(kept) else 0
            else:
                self.owed[sequence] = common // BLOCK * BLOCK

    def step(self):
        self.now += 1
        self.workers.report()
        plan = self.scheduler.plan(
            Budget(self.rng.randint(1, 6), self.rng.randint(6, 14), self.rng.choice([0, 0.1, 1]))
        )
        self.workers.work()  # Beside the step, so between its plan and its reads
        if plan.chunks and self.rng.random() < self.failure_rate / 10:
            self.scheduler.abandon(plan)
            for sequence in plan.chunks:
                self.scheduler.remove(sequence)
        elif plan.chunks:
            self.compute(plan)
            self.scheduler.commit(plan)
            for sequence in plan.chunks:
                self.advance(sequence, plan.drafts.get(sequence, []))
        else:
            assert not (plan.copies or plan.zeroed)
        self.audit()

    def compute(self, plan):
        blocks = self.pool.blocks
        for block in plan.zeroed:
            blocks[block] = [0] * BLOCK
        for source, target in plan.copies:
            blocks[target] = list(blocks[source])
        for sequence, count in plan.chunks.items():
            assert 0 < count <= sequence.num_missing_tokens
            start = sequence.num_computed_tokens
            draft = plan.drafts.get(sequence, [])
            for position, cell in enumerate(
                cells_of(sequence, draft)[: start + count + len(draft)]
            ):
                block = blocks[sequence.block_table[position // BLOCK]]
                if position >= start:
                    assert position // BLOCK >= len(sequence.path), "a published block was written"
                    block[position % BLOCK] = cell
                assert block[position % BLOCK] == cell, "a wrong cell was read"
            assert sequence.is_long == (len(sequence.tokens) + len(draft) > self.traits.long_after)
            assert count + len(draft) <= self.traits.max_chunk_tokens or draft
            before = cells_of(sequence)[start - 1] if start else 0
            for index, block in enumerate(sequence.state_blocks):
                assert blocks[block] == [before and before + index] * BLOCK, (
                    "a wrong state was read"
                )
            self.keep_state(sequence, start + count)

    def keep_state(self, sequence, position):
        for index, block in enumerate(sequence.state_blocks):
            self.pool.blocks[block] = [cells_of(sequence)[position - 1] + index] * BLOCK

    def advance(self, sequence, draft):
        request = sequence.request
        if sequence.num_missing_tokens:
            return
        if request.max_new_tokens:
            sequence.tokens.append(1 + cells_of(sequence)[-1] % 2)
        for guess in draft:
            if sequence.tokens[-1] != guess:
                break
            self.scheduler.accept_draft(sequence)
            self.keep_state(sequence, sequence.num_computed_tokens)
            sequence.tokens.append(1 + cells_of(sequence)[-1] % 2)
            self.counts["accepted drafts"] += 1
        assert sequence.num_new_tokens <= request.max_new_tokens
        is_full = len(sequence.tokens) > self.capacity
        if is_full or sequence.num_new_tokens >= request.max_new_tokens:
            settled = sequence.num_computed_tokens
            self.scheduler.remove(sequence)
            self.histories[request.tag] = request.scope, request.shared_spans, sequence.tokens
            self.counts.update(sequence.cached_tokens)
            assert sum(sequence.cached_tokens.values()) >= self.owed.get(sequence, 0), "KV was lost"
            has_room = 1000 in (self.disk.capacity, self.options.num_host_blocks)
            if has_room and not self.failure_rate and self.is_disk_trusted:
                self.kept[request.tag] = sequence.tokens[:settled]

    def audit(self):
        tiers, running = self.tiers, self.scheduler.running
        holders = Counter(node for each in running for node in each.path)
        holders.update(node for each in running if each.match for node in each.match.sources)
        resident = [*holders, *tiers.unheld, *tiers.leaving, *tiers.parked]
        private = [block for each in running for block in each.block_table[len(each.path) :]]
        private += [block for each in running for block in each.state_blocks]
        blocks = tiers.free_blocks + private + [node.block for node in resident]
        assert sorted(blocks) == list(range(self.pool.num_blocks)), "the accounts do not add up"
        assert all(node.num_holders == holders[node] for node in resident)
        assert len(tiers.hosted) + tiers.num_host_transfers <= self.options.num_host_blocks
        assert not any(
            node.is_removed for node in (*tiers.hosted, *tiers.unheld, *tiers.mirror.unsaved)
        )
        for node in tiers.tree.by_digest.values():
            if node.parent:
                assert node.block is not None or node in tiers.hosted or node.is_on_disk
                assert node.block is None or node in resident
                assert node.tags


def simulate(seed):
    try:
        return Simulation(seed).run()
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}") from error


if __name__ == "__main__":
    logging.disable()
    totals = Counter()
    with multiprocessing.Pool() as processes:
        for counts in processes.imap_unordered(simulate, range(int(sys.argv[1])), chunksize=100):
            totals.update(counts)
    print(f"{sys.argv[1]} seeds passed: {dict(totals)}")
