"""Quantised weights are made once, and made again whenever their file cannot be trusted."""

import errno
import itertools
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

from chatcore.errors import ModelError
from chatcore.llm.loading import packed
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.removal import remove_model
from chatcore.model import quantise as quantising
from chatcore.model.assets import unfinished
from chatcore.model.packed_file import PackedFile, PackedWriter
from chatcore.settings import Settings
from chatcore_kernels.formats import INT4
from runs import Run, text

PAGE = 4096


@pytest.fixture
def folder(tmp_path, tiny_model):
    return shutil.copytree(tiny_model[0], tmp_path / "model")


@pytest.fixture
def path(folder, data_dir):
    return packed.packed_path(ModelFiles(Settings(data_dir, str(folder))), INT4)


@pytest.fixture
def makings(monkeypatch):
    quantise, calls = packed.quantise_model, []
    monkeypatch.setattr(packed, "quantise_model", lambda *a: calls.append(a) or quantise(*a))
    return calls


@pytest.fixture
def answer(load, folder):
    def answer():
        llm = load(folder, weights="int4")
        run = Run(llm.engine, text(0, 100), 20).wait()
        llm.close()
        return run

    return answer


def test_a_second_start_maps_the_file_and_finds_its_kv(answer, makings, capsys, path):
    first = answer()
    told = capsys.readouterr().err
    assert str(path) in told
    assert "100%" in told
    second = answer()
    assert (second.tokens, second.cached, len(makings)) == (first.tokens, 99, 1)
    assert "Quantising" not in capsys.readouterr().err


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "a few bytes": lambda data: data[:5],
    "cut short": lambda data: data[: len(data) // 2],
    "one byte short": lambda data: data[:-1],
    "one bit of a weight": lambda data: flip(data, 3 * PAGE + 1),
    "one bit of the index": lambda data: flip(data, len(data) - 40),
    "a page of zeros": lambda data: bytes(PAGE) + data[PAGE:],
    "two pages swapped": lambda data: data[PAGE : 2 * PAGE] + data[:PAGE] + data[2 * PAGE :],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(answer, path, caplog, damage):
    expected, whole = answer().tokens, path.read_bytes()
    path.unlink()
    path.write_bytes(DAMAGE[damage](whole))
    assert answer().tokens == expected
    assert path.read_bytes() == whole
    assert "is made again" in caplog.text


def test_any_change_to_the_file_is_noticed(answer, path, tmp_path):
    answer()
    whole, lots = path.read_bytes(), random.Random(0)
    stamp = json.loads(whole[whole.rindex(b'{"stamp"') : -12])["stamp"]
    PackedFile(path, stamp)
    for number in range(300):
        data = bytearray(whole)
        # Half of the changes fall in the index, which is a small part of the file.
        start = lots.randrange(len(data) - 1000 if number % 2 else 0, len(data))
        data[start : start + lots.randint(0, 9)] = lots.randbytes(lots.randint(0, 9))
        if data != whole:
            (changed := tmp_path / f"{number}.packed").write_bytes(data)
            with pytest.raises(ValueError, match="damaged"):
                PackedFile(changed, stamp)
            changed.unlink()


def test_a_file_of_other_weights_or_another_release_is_replaced(
    answer, folder, path, makings, monkeypatch
):
    answer()
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"][0, 0] += 1
    save_file(weights, folder / "model.safetensors")
    assert (answer().cached, len(makings)) == (0, 2)
    monkeypatch.setattr(packed, "_VERSION", 0)
    answer()
    assert len(makings) == 3
    assert {each.name for each in path.parent.glob(f"{path.name}*")} <= {
        path.name,
        f"{path.name}.lock",
    }


def cut_short(answer, monkeypatch, fault, num_matrices):
    add, numbers = PackedWriter.add, itertools.count()

    def add_or_fail(*arguments):
        if next(numbers) == num_matrices:
            raise fault
        add(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(PackedWriter, "add", add_or_fail)
        answer()


def test_a_full_disk_gets_its_room_back(answer, path, monkeypatch):
    with pytest.raises(ModelError, match=r"No space left.*HF_ASSETS_CACHE"):
        cut_short(answer, monkeypatch, OSError(errno.ENOSPC, "No space left"), 3)
    assert not path.exists() and not unfinished(path).exists()
    assert len(answer().tokens) == 20


@pytest.mark.parametrize(("lost_bytes", "num_kept"), [(0, 3), (1, 0)])
def test_quantising_goes_on_after_an_interruption_unless_that_cut_a_write(
    answer, path, monkeypatch, lost_bytes, num_kept
):
    rounded, quantise = [], quantising.quantise
    monkeypatch.setattr(quantising, "quantise", lambda *a: rounded.append(a) or quantise(*a))
    answer()
    whole, num_matrices = path.read_bytes(), len(rounded)
    path.unlink()
    with pytest.raises(KeyboardInterrupt):
        cut_short(answer, monkeypatch, KeyboardInterrupt(), 3)
    assert not path.exists()
    os.truncate(unfinished(path), unfinished(path).stat().st_size - lost_bytes)
    rounded.clear()
    answer()
    assert len(rounded) == num_matrices - num_kept
    assert path.read_bytes() == whole and not unfinished(path).exists()


def test_ctrl_c_inside_a_write_keeps_the_matrices_before_it(answer, path, monkeypatch):
    write, numbers = PackedWriter._write, itertools.count()

    def write_or_stop(writer, parts):
        write(writer, parts[:1] if (is_cut := next(numbers) == 2) else parts)
        if is_cut:
            raise KeyboardInterrupt

    monkeypatch.setattr(PackedWriter, "_write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        answer()
    data = unfinished(path).read_bytes()
    stamp = json.loads(data[data.rindex(b'{"stamp"') : -12])["stamp"]
    assert len(PackedFile(unfinished(path), stamp).entries) == 3


def test_removing_a_model_takes_its_unfinished_file(answer, folder, path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        cut_short(answer, monkeypatch, KeyboardInterrupt(), 3)
    size = unfinished(path).stat().st_size
    assert remove_model(str(folder)) == size
    assert not unfinished(path).exists()


def test_two_starts_at_once_quantise_once(load, folder, makings):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: load(folder, weights="int4", disk_cache=0), range(2)))
    assert len(makings) == 1


def test_a_weight_that_is_no_number_is_not_rounded_into_one(answer, folder):
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.0.mlp.down_proj.weight"][0, 0] = torch.nan
    save_file(weights, folder / "model.safetensors")
    assert answer().finished.reason == "error"
