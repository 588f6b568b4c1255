"""The three tiers with real kernels, threads and files. A lost cache may cost only time."""

import ctypes
import errno
import mmap
import random
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import tiny
from chatcore.engine.cache import disk as disk_module
from chatcore.engine.cache.disk import DiskCache
from chatcore.engine.protocol import BringBack, Finished, Forget, Span
from chatcore.errors import TooLongError
from chatcore.llm.loading import hardware
from devices import needs_no_gpu
from runs import BLOCK_BYTES, Run, assert_no_leak, settle, swap_out, text, tier_of
from waiting import wait_until

PROMPT = text(0, 300)


@pytest.fixture
def start(load, tiny_model):
    return lambda **options: load(tiny_model[0], **options).engine


@pytest.fixture
def check(tiny_model):
    """Runs a prompt, and compares the answer with transformers'."""

    def check(engine, prompt=PROMPT, count=8, **options):
        run = Run(engine, prompt, count, **options).wait()
        assert run.tokens == tiny.oracle_greedy(tiny_model[1], prompt, count)
        return run

    return check


def block_files(engine):
    return sorted(engine._engine.disk.folder.glob("*.kv"))


def folder_bytes(engine):
    return sum(path.stat().st_size for path in engine._engine.disk.folder.iterdir())


@pytest.mark.parametrize(
    ("options", "tier", "num_files"),
    [({}, "host", 10), ({"host_memory": 0}, "disk", 10), ({"disk_cache": 0}, "host", 0)],
)
def test_an_idle_prompt_frees_its_blocks_and_comes_back(start, check, options, tier, num_files):
    engine = start(idle_seconds=0.05, **options)
    check(engine)
    wait_until(
        lambda: len(engine._engine.tiers.free_blocks) == engine._engine.runner.pool.num_blocks
    )
    settle(engine)
    assert len(block_files(engine)) == num_files
    engine._engine.runner.pool.kv.fill_(float("nan"))
    assert check(engine).tiers == {tier: 299}


@pytest.mark.parametrize(
    ("host_blocks", "disk_bytes"), [(0, 0), (2, 0), (0, 100_000), (2, 100_000)]
)
def test_idleness_loses_nothing_that_the_lower_tiers_cannot_take(
    start, check, host_blocks, disk_bytes
):
    engine = start(host_memory=host_blocks * BLOCK_BYTES, disk_cache=disk_bytes)
    check(engine)
    swap_out(engine)
    assert check(engine).cached == 299


@needs_no_gpu
@pytest.mark.skipif(
    sys.platform != "linux" or BLOCK_BYTES % mmap.PAGESIZE, reason="it counts whole pages, on Linux"
)
def test_an_idle_pool_keeps_memory_only_for_the_next_question(start, check):
    engine = start(kv_memory=10 * BLOCK_BYTES)
    check(engine)
    swap_out(engine)
    assert_no_leak(engine)
    kv = engine._engine.runner.pool.kv
    pages = (ctypes.c_ubyte * (kv.nbytes // mmap.PAGESIZE))()
    ctypes.CDLL(None).mincore(ctypes.c_void_p(kv.data_ptr()), ctypes.c_size_t(kv.nbytes), pages)
    mapped = (torch.tensor(pages).view(10, -1) & 1).any(dim=1).nonzero().flatten()
    assert mapped.tolist() == sorted(engine._engine.tiers.free_blocks[-2:])


def test_two_chats_change_places_through_host_memory_that_holds_one(start, check):
    engine = start(kv_memory=12 * BLOCK_BYTES, host_memory=11 * BLOCK_BYTES, disk_cache=0)
    assert [check(engine, text(turn % 2, 300)).cached for turn in range(6)] == [
        0,
        0,
        299,
        299,
        299,
        299,
    ]


def test_a_clean_stop_keeps_the_newest_when_not_all_fit(start, check):
    engine = start(disk_cache=20 * (BLOCK_BYTES + 1024) + (64 << 10))
    for user in range(4):
        check(engine, text(user, 300))
    engine.close()
    engine = start()
    assert [check(engine, text(user, 300)).cached for user in range(4)] == [0, 0, 299, 299]


def test_another_process_that_hangs_in_a_write_holds_up_no_one(start, check):
    engine = start()
    check(engine)
    engine.close()
    with closing(sqlite3.connect(next(engine._engine.disk.folder.glob("index*")))) as other:
        other.execute("BEGIN IMMEDIATE")
        engine = start(kv_memory=12 * BLOCK_BYTES)
        assert [check(engine, text(user, 300)).cached for user in (0, 1, 2, 1)] == [299, 0, 0, 299]


def test_any_flipped_bit_in_the_index_heals(start, check):
    engine = start()
    check(engine)
    engine.close()
    disk, index = engine._engine.disk, next(engine._engine.disk.folder.glob("index*"))
    sound, rng = index.read_bytes(), random.Random(0)
    for position in rng.sample([position for position, byte in enumerate(sound) if byte], 300):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << rng.randrange(8)
        index.write_bytes(damaged)
        fresh = DiskCache(disk.folder, disk.capacity, disk.fingerprint, BLOCK_BYTES)
        for act in (fresh.tidy, fresh.discover, fresh.tags, fresh.usage, fresh.clear):
            with suppress(*disk_module.DISK_ERRORS):
                act()
        fresh.tidy()
        assert fresh.discover() == []


@pytest.mark.parametrize("weights", ["float32", "bfloat16"])
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_short_block_is_saved_without_what_others_left_in_it(
    start, monkeypatch, weights, backend
):
    if backend == "torch":
        monkeypatch.setattr(hardware, "installed_library", lambda: None)
    engine = start(weights=weights)
    Run(engine, PROMPT[:7], 0).wait()
    pool = engine._engine.runner.pool
    bits = pool.kv.view(torch.int32 if weights == "float32" else torch.int16)
    is_unwritten = bits[0] == bits[-1]  # Not isnan: an integer may look like one.
    written = bits[0][~is_unwritten].clone()
    pool.copy_in([(pool.copy_out([(0, 7)])[0], 1)])
    assert (bits[1][is_unwritten] == 0).all()
    assert (bits[1][~is_unwritten] == written).all()


def test_a_clean_stop_saves_what_is_in_the_pool(start, check):
    engine = start()
    check(engine)
    engine.close()
    assert check(start()).tiers == {"disk": 299}


def test_bringing_back_needs_no_request_and_the_receipt_still_names_the_tier(start, check):
    engine = start()
    check(engine, tag="mine")
    swap_out(engine)
    assert [tier_of(engine, *tags) for tags in (["mine"], ["other"], ["other", "mine"])] == [
        "host",
        None,
        "host",
    ]
    engine.call(BringBack(["mine"]))
    settle(engine)
    assert tier_of(engine, "mine") == "pool"
    assert [check(engine).tiers for _ in range(2)] == [{"host": 299}, {"pool": 299}]


@pytest.mark.parametrize("host_blocks", [0, 7, 100])
def test_four_users_take_turns_in_room_for_three(start, check, host_blocks):
    engine = start(kv_memory=30 * BLOCK_BYTES, host_memory=host_blocks * BLOCK_BYTES)
    chats = [text(user, 250) for user in range(4)]
    for round_ in range(5):
        for chat in chats:
            chat += text(round_, 5)
            run = check(engine, list(chat))
            assert round_ == 0 or len(chat) - run.cached == 6
            chat += run.tokens
    assert len(engine._engine.tiers.hosted) <= host_blocks
    assert_no_leak(engine)


def test_two_large_chats_resume_together_and_a_larger_is_refused(start, tiny_model):
    engine = start(kv_memory=10 * BLOCK_BYTES)
    chats = [text(user, 192) for user in range(2)]
    for chat in chats:
        Run(engine, chat, 0).wait()
    swap_out(engine)
    runs = [Run(engine, [*chat, 5], 20) for chat in chats]
    with pytest.raises(TooLongError):
        Run(engine, text(3, 352), 1)
    for chat, run in zip(chats, runs, strict=True):
        assert run.wait().tokens == tiny.oracle_greedy(tiny_model[1], [*chat, 5], 20)
        assert run.cached == 192


def test_eight_chats_in_a_tiny_pool_with_a_slow_disk_and_random_stops(
    start, tiny_model, monkeypatch
):
    engine = start(kv_memory=9 * BLOCK_BYTES, host_memory=3 * BLOCK_BYTES, idle_seconds=0.01)
    for name in ("read", "save"):
        work = getattr(engine._engine.disk, name)
        monkeypatch.setattr(
            engine._engine.disk, name, lambda *args, work=work: time.sleep(0.01) or work(*args)
        )
    rng, chats, tiers = random.Random(0), [text(user, 70) for user in range(8)], set()
    for _ in range(4):
        runs = [Run(engine, list(chat), 30) for chat in chats]
        for run in rng.sample(runs, 3):
            time.sleep(rng.random() / 50)
            engine.cancel(run.request)
        for chat, run in zip(chats, runs, strict=True):
            assert run.wait().tokens == tiny.oracle_greedy(tiny_model[1], chat, len(run.tokens))
            assert len(run.tokens) == 30 or run.finished.reason == "cancelled"
            chat += [*run.tokens, 7]
            tiers |= set(getattr(run, "tiers", ()))
    assert "disk" in tiers
    assert_no_leak(engine)


def test_others_go_on_and_stop_works_while_a_chat_swaps_in(start, check, monkeypatch):
    engine = start(host_memory=0)
    check(engine)
    swap_out(engine)
    gate, read = threading.Event(), engine._engine.disk.read
    monkeypatch.setattr(engine._engine.disk, "read", lambda digest: gate.wait() and read(digest))
    try:
        waiting = Run(engine, PROMPT, 8)
        check(engine, text(1, 40), 40)
        engine.cancel(waiting.request)
        assert (waiting.wait().finished.reason, waiting.tokens) == ("cancelled", [])
    finally:
        gate.set()
    assert check(engine).tiers == {"disk": 299}
    assert_no_leak(engine)


def flip_a_bit(files):
    data = bytearray(files[3].read_bytes())
    data[1000] ^= 64
    files[3].write_bytes(data)


def garble_index(files):
    for index in files[0].parent.glob("index*"):
        index.write_bytes(index.read_bytes()[:100] + b"\x55" * 20_000)


DAMAGE = {
    "flipped bit": flip_a_bit,
    "short": lambda files: files[3].write_bytes(files[3].read_bytes()[:-9]),
    "empty": lambda files: files[3].write_bytes(b""),
    "missing": lambda files: files[3].unlink(),
    "another block": lambda files: shutil.copy(files[2], files[3]),
    "killed before the rename": lambda files: files[3].rename(files[3].with_suffix(".part")),
    "garbled index": garble_index,
    "no index": lambda files: next(files[0].parent.glob("index*")).unlink(),
    "no folder": lambda files: shutil.rmtree(files[0].parent),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_costs_only_time_and_heals(start, check, damage, restarts):
    engine = start(host_memory=0)
    check(engine)
    swap_out(engine)
    DAMAGE[damage](block_files(engine))
    if restarts:
        engine.close()
        engine = start(host_memory=0)
        assert not list(engine._engine.disk.folder.glob("*.part"))
    assert check(engine).cached < 299 or (damage, restarts) == ("no index", False)
    swap_out(engine)
    assert check(engine).tiers == {"disk": 299}
    assert len(block_files(engine)) == 10
    assert_no_leak(engine)


@pytest.mark.parametrize("host_blocks", [0, 100])
def test_a_full_disk(start, check, monkeypatch, host_blocks):
    def no_room(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    engine = start(kv_memory=12 * BLOCK_BYTES, host_memory=host_blocks * BLOCK_BYTES)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", no_room)
        cached = [check(engine, text(user, 300)).cached for user in (0, 1, 2, 0)]
        swap_out(engine)
        assert not block_files(engine)
    assert cached[-1] == (299 if host_blocks else 0)
    wait_until(lambda: len(block_files(engine)) >= (30 if host_blocks else 10))


def test_the_cap_holds_for_two_engines_together_and_the_oldest_goes(start, check):
    cap = 25 * BLOCK_BYTES + 100_000
    engines = [start(disk_cache=cap, host_memory=0) for _ in range(2)]
    for user in range(5):
        check(engines[user % 2], text(user, 300))
        swap_out(engines[user % 2])
        assert folder_bytes(engines[0]) <= cap
    assert [check(engines[0], text(user, 300)).cached for user in (4, 0)] == [299, 0]
    for engine in engines:
        engine.close()
    assert folder_bytes(start(disk_cache=cap // 2)) <= cap // 2


def test_a_prompt_larger_than_the_cap_saves_its_start(start, check):
    engine = start(disk_cache=4 * (BLOCK_BYTES + 1024) + (64 << 10), host_memory=0)
    check(engine)
    swap_out(engine)
    assert check(engine).tiers == {"disk": 128, "pool": 171}


@pytest.mark.parametrize("change", ["tensor", "config", "type", "format", "nothing"])
def test_a_changed_model_at_the_same_path_gets_no_hit(
    tiny_model, load, tmp_path, monkeypatch, change
):
    folder = shutil.copytree(tiny_model[0], tmp_path / "model")
    engine = load(folder).engine
    Run(engine, PROMPT, 1).wait()
    engine.close()
    if change == "tensor":
        tensors = {
            name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()
        }
        tensors["model.layers.1.self_attn.k_proj.weight"][7, 7] += 1
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    elif change == "config":
        tiny.edit_json(folder / "config.json", rms_norm_eps=0.01)
    elif change == "format":
        monkeypatch.setattr("chatcore.engine.start.FORMAT_VERSION", disk_module.FORMAT_VERSION + 1)
    engine = load(folder, weights="bfloat16" if change == "type" else "float32").engine
    assert Run(engine, PROMPT, 1).wait().cached == (299 if change == "nothing" else 0)


def test_scopes_hold_on_disk(start, check):
    engine = start()
    check(engine, scope="ann")
    engine.close()
    engine = start()
    assert [check(engine, scope=user).cached for user in ("bob", "ann")] == [0, 299]


def test_saving_a_prompt_costs_the_same_whatever_else_is_cached(start, monkeypatch):
    def connect(*args, **options):
        (index := real_connect(*args, **options)).set_progress_handler(lambda: steps.append(1), 10)
        return index

    def cost(numbers):
        before = len(steps)
        for number in numbers:  # All chats begin alike, as they do after a system prompt.
            Run(engine, PROMPT[:32] + text(number, 70), 1, tag=f"chat:{number}").wait()
            swap_out(engine)
        return len(steps) - before

    steps, real_connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect)
    costs = []
    for first, num_blocks in ((1, 20), (100, 600)):
        engine = start(disk_cache=num_blocks * (BLOCK_BYTES + 1024) + (64 << 10), host_memory=0)
        cost(range(first, first + num_blocks // 3 + 2))
        costs.append(cost(range(1000 + first, 1005 + first)))
        assert len(block_files(engine)) == num_blocks
        engine.close()
    assert costs[1] <= 1.2 * costs[0]


def test_only_the_newest_deletions_are_remembered(start):
    engine = start()
    for number in range(3):
        engine.call(Forget([f"document:{number}-{each}" for each in range(900)], "Deleted."))
    assert len(engine._engine._forgotten) == 1000
    late = Run(engine, PROMPT, 1, shared_spans=(Span(64, "document:2-0"),)).wait()
    assert late.finished == Finished("cancelled", "Deleted.")


def test_the_index_of_an_older_format_is_removed(start):
    engine = start()
    (old := engine._engine.disk.folder / "index-1.db").write_text("[1, 2, 3]")
    engine._engine.disk.tidy()
    assert not old.exists()


@pytest.mark.parametrize(("idle_seconds", "expected"), [(0.05, 1), (600, 0)])
def test_the_heap_is_trimmed_once_when_all_kv_has_gone_idle(
    start, check, monkeypatch, idle_seconds, expected
):
    trims = []
    engine = start(idle_seconds=idle_seconds)
    monkeypatch.setattr(
        "chatcore.engine.engine.trim_heap", lambda: trims.append(threading.current_thread())
    )
    check(engine)
    wait_until(lambda: trims.count(engine._engine._thread) >= expected)
    for _ in range(3):
        engine._engine._ask(lambda: None)  # Each command wakes the engine.
    assert trims.count(engine._engine._thread) == expected
