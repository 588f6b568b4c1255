import contextlib
import os

import pytest

import tiny
from chatcore.chat.assistant import Assistant
from chatcore.settings import Settings


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CHATCORE_")]:
            patch.delenv(name)
        patch.setenv("CHATCORE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Its folder, and its oracle."""
    folder = tmp_path_factory.mktemp("tiny")
    return folder, tiny.save_model(folder)


@pytest.fixture
def load():
    """Loads assistants in float32, with a pool of NaN, and closes them after the test."""

    def load(model, kv_memory=20_000_000, **options):
        assistant = Assistant(Settings(str(model), "float32", kv_memory, **options))
        assistant.engine.runner.kv.fill_(float("nan"))
        return stack.enter_context(contextlib.closing(assistant))

    with contextlib.ExitStack() as stack:
        yield load


@pytest.fixture(scope="session")
def real_assistant():
    with contextlib.closing(
        Assistant(Settings(tiny.REAL_MODEL, kv_memory=500_000_000))
    ) as assistant:
        yield assistant
