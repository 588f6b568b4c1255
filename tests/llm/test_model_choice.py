import math
from dataclasses import replace

import pytest

from chatcore import machine
from chatcore.app.choosing import with_model
from chatcore.errors import ModelError
from chatcore.llm.catalog import CANDIDATES, Capacity, Choice, best_for, remember, remembered
from chatcore.llm.loading import hardware
from chatcore.model import files
from chatcore.settings import Settings
from chatcore_kernels.cpu.library import Library
from chatcore_ui.cli.console import TERMINAL

LAPTOP = Capacity(16 * 10**9, 30e9, 400e9, can_quantise=True)
GPU = {"read_bytes_per_second": math.inf, "operations_per_second": math.inf, "can_quantise": False}


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """The models that can be had. Nothing is downloaded."""
    reachable = {candidate.model for candidate in CANDIDATES}

    def locate(name):
        if name not in reachable:
            raise ModelError("It could not be downloaded.")

    monkeypatch.setattr(files, "locate", locate)
    monkeypatch.setattr(files, "fetch_weights", lambda *_: [])
    monkeypatch.setattr(files, "is_downloaded", lambda name: "360M" in name or "3B" in name)
    return reachable


@pytest.mark.parametrize(
    ("changes", "weights", "users", "expected"),
    [
        ({}, None, 1, ("2b", "int8")),
        ({"read_bytes_per_second": 15e9}, None, 1, ("2b", "int4")),
        ({"read_bytes_per_second": 12e9}, None, 1, ("1.7B", "int4")),
        ({"read_bytes_per_second": 8e9}, None, 1, ("360M", "bfloat16")),
        ({"read_bytes_per_second": 100e9}, None, 1, ("2b", "bfloat16")),
        ({"read_bytes_per_second": 100e9, "memory": 2 * 10**9}, None, 1, ("360M", "bfloat16")),
        ({"operations_per_second": 25e9}, None, 1, ("360M", "bfloat16")),
        ({"can_quantise": False}, None, 1, ("360M", "bfloat16")),
        (GPU, None, 1, ("2b", "bfloat16")),
        ({"memory": 4 * 10**9}, None, 20, ("360M", "bfloat16")),
        ({}, "bfloat16", 1, ("360M", "bfloat16")),
        ({"memory": 10**9}, "int8", 1, ("360M", "int8")),
    ],
)
def test_the_choice_follows_speed_memory_and_users(changes, weights, users, expected):
    choice = best_for(replace(LAPTOP, **changes), weights, users)
    assert (choice.model.split("-")[-2], choice.weights) == expected


def test_the_choice_is_told_and_remembered(data_dir, monkeypatch, capsys):
    settings = Settings(data_dir)
    monkeypatch.setattr(hardware, "measure_capacity", lambda _: LAPTOP)
    first = with_model(settings, TERMINAL)
    told = capsys.readouterr().err
    assert all(part in told for part in ("granite-3.3-2b-instruct in int8", "5.1 GB", "--model"))

    monkeypatch.setattr(hardware, "measure_capacity", lambda _: replace(LAPTOP, memory=0))
    assert "360M" in with_model(replace(settings, users=5), TERMINAL).model
    assert with_model(settings, TERMINAL) == first
    assert with_model(replace(settings, model="mine"), TERMINAL) == replace(settings, model="mine")
    kept = settings.choices_file.read_text()
    for damage in ("", "[1]", kept.replace("2b", "other"), kept.replace('"int8"', "8")):
        settings.choices_file.write_text(damage)
        assert "360M" in with_model(settings, TERMINAL).model


def test_a_folder_keeps_the_model_that_the_first_release_chose(data_dir):
    remember(settings := Settings(data_dir), Choice("HuggingFaceTB/SmolLM3-3B", "int8"))
    assert remembered(settings) == ("HuggingFaceTB/SmolLM3-3B", "int8")


def test_offline_a_model_that_is_here_serves_but_is_not_remembered(data_dir, monkeypatch, hub):
    monkeypatch.setattr(hardware, "measure_capacity", lambda _: LAPTOP)
    hub.clear()
    assert "360M" in with_model(Settings(data_dir), TERMINAL).model
    assert not data_dir.exists()


def test_int8_without_the_kernels_is_refused_by_name(data_dir, monkeypatch):
    monkeypatch.setattr(hardware, "installed_library", lambda: None)
    with pytest.raises(ModelError, match="int8 needs the CPU kernels"):
        hardware.choose_backend(Settings(data_dir, weights="int8"))
    assert "360M" in with_model(Settings(data_dir), TERMINAL).model


@pytest.mark.parametrize("cores", [1, 2, 3, 8])
def test_a_busy_machine_gets_a_model_worth_asking(data_dir, monkeypatch, cores):
    monkeypatch.setattr(machine, "allowed_cores", lambda: cores)
    monkeypatch.setattr(machine, "total_memory", lambda: 8 * 10**9)
    monkeypatch.setattr(machine, "available_memory", lambda: 0)
    monkeypatch.setattr(hardware, "probe_limits", lambda _: (1, 1))
    monkeypatch.setattr(Library, "instruction_sets", lambda *_: ["avx2_int16"])
    monkeypatch.setattr(hardware, "CpuBackend", lambda *_: None)
    chosen = with_model(Settings(data_dir), TERMINAL)
    expected = {1: ("360M", "bfloat16"), 8: ("2b", "int8")}.get(cores, ("2b", "int4"))
    assert (chosen.model.split("-")[-2], chosen.weights) == expected


def test_a_folders_model_stays_and_a_better_one_is_named(data_dir, monkeypatch, capsys):
    settings = Settings(data_dir)
    monkeypatch.setattr(hardware, "measure_capacity", lambda _: replace(LAPTOP, memory=0))
    with_model(settings, TERMINAL), with_model(settings, TERMINAL)
    assert "better" not in capsys.readouterr().err
    monkeypatch.setattr(hardware, "measure_capacity", lambda _: LAPTOP)
    assert "360M" in with_model(settings, TERMINAL).model
    assert (
        "Try --model ibm-granite/granite-3.3-2b-instruct --weights int8" in capsys.readouterr().err
    )
