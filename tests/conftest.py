import contextlib
import os
import signal

import pytest

import devices
import tiny
from chatcore.app.app import App
from chatcore.engine.protocol import EngineInfo
from chatcore.llm.llm import LLM
from chatcore.llm.loading.section_sizes import SectionSizes
from chatcore.llm.prompter import Prompter
from chatcore.llm.tokenizer import Tokenizer
from chatcore.settings import Settings
from chatcore.store.opening import remember_url
from chatcore.store.store import Store
from chatcore_ui.cli.main import main
from formats import poison
from rooms import chats_of

launches = devices.launches
# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CHATCORE_")]:
            patch.delenv(name)
        patch.setenv("CHATCORE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CHATCORE_ENCODERS", "false")  # The tests of meaning turn them on.
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        patch.setenv("HF_ASSETS_CACHE", str(packed := tmp_path_factory.mktemp("packed")))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(packed))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Its folder, and its oracle."""
    folder = tmp_path_factory.mktemp("tiny")
    return folder, tiny.save_model(folder)


@pytest.fixture(scope="session")
def postgres():
    from postgres import running_postgres

    with running_postgres() as server:
        yield server


@pytest.fixture
def data_dir(tmp_path, request):
    folder = tmp_path / "dätä 100%"
    if os.environ.get("TEST_ON_POSTGRES"):
        folder.mkdir(mode=0o700)
        remember_url(folder, request.getfixturevalue("postgres").new_url())
    return folder


@pytest.fixture
def prompter(tmp_path):
    """It has a token for each byte, and no engine."""
    tiny.save_byte_tokenizer(tmp_path)
    limits = EngineInfo(1024, tiny.VOCABULARY, 32, {"pool": 64, "host": 0, "disk": 0})
    return Prompter(Tokenizer(tmp_path, 1024), limits, SectionSizes(768, 512))


@pytest.fixture
def load(data_dir):
    """Loads assistants in float32, with a pool of NaN, and closes them after the test."""

    def load(model, **options):
        options = {"weights": "float32", "kv_memory": 20_000_000, "encoders": False} | options
        llm = LLM(Settings(data_dir, str(model), **options))
        poison(llm.engine._engine.runner.pool.kv)
        return stack.enter_context(contextlib.closing(llm))

    with contextlib.ExitStack() as stack:
        yield load


def with_empty_chats(folder):
    """A store that has the chats "aa…", "bb…" and "cc…"."""
    store = Store(folder)
    for chat_id in {"a" * 32, "b" * 32, "c" * 32} - store.all_ids():
        store.chats().create(chat_id)
    return store


@pytest.fixture
def open_chats(load, data_dir, tiny_model):
    def open_chats(model=tiny_model[0], limits=None, **options):
        store = stack.enter_context(contextlib.closing(with_empty_chats(data_dir)))
        room = App(load(model, **options), store, limits)
        return chats_of(stack.enter_context(contextlib.closing(room)))

    with contextlib.ExitStack() as stack:
        yield open_chats


@pytest.fixture(scope="session")
def real_chats(tmp_path_factory):
    settings = Settings(tmp_path_factory.mktemp("real"), tiny.REAL_MODEL, kv_memory=500_000_000)
    with (
        contextlib.closing(with_empty_chats(settings.data_dir)) as store,
        contextlib.closing(App(LLM(settings), store)) as room,
    ):
        yield chats_of(room)


@pytest.fixture(scope="session")
def real_llm(real_chats):
    return real_chats.llm


@pytest.fixture
def chatcore(capsys):
    def run(*args):
        with pytest.raises(SystemExit) as caught:
            main([str(arg) for arg in args])
        return caught.value.code, *capsys.readouterr()

    return run
