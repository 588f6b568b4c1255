import os
import shutil
import time

import pytest

from chatcore.llm.loading import model_files
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.model import fingerprint
from chatcore.settings import Settings


@pytest.fixture
def settings(tmp_path, tiny_model):
    return Settings(tmp_path / "data", str(shutil.copytree(tiny_model[0], tmp_path / "model")))


@pytest.fixture
def hashings(monkeypatch):
    hash_files, calls = fingerprint.hash_files, []
    monkeypatch.setattr(fingerprint, "hash_files", lambda p: calls.append(p) or hash_files(p))
    return calls


def test_a_model_is_hashed_once_until_it_changes(settings, hashings, monkeypatch):
    monkeypatch.setattr(model_files, "_SETTLING_SECONDS", 0)
    first = ModelFiles(settings)
    assert first.digest == ModelFiles(settings).digest
    assert len(hashings) == 1

    [weights] = first.fetch_weights()
    before, content = weights.stat(), weights.read_bytes()
    time.sleep(0.05)  # Past a tick of the file system's clock
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ModelFiles(settings).digest != first.digest


def test_the_hash_of_files_that_have_just_changed_is_not_kept(settings, hashings, monkeypatch):
    monkeypatch.setattr(model_files, "_SETTLING_SECONDS", 1000)
    assert ModelFiles(settings).digest == ModelFiles(settings).digest
    assert len(hashings) == 2
