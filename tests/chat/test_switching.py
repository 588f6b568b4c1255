"""A change of model in a running app."""

import gc
import threading
import weakref

import pytest

import families
from chatcore.app.choosing import Notices, with_model
from chatcore.app.switching import Switcher
from chatcore.chat.completions import Conversation, SentMessage, complete_chat
from chatcore.chat.export import as_json
from chatcore.engine.protocol import IsRunning, TakeCensus
from chatcore.engine.runner import Runner
from chatcore.errors import LimitError, ModelChangedError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.sources import lines_source
from chatcore.jobs.task import results_of
from chatcore.llm.assistant_turn import TurnOptions
from chatcore.settings import Settings
from chatcore_ui.api.errors import status_of
from chatcore_ui.web.following import Shown, Tab
from rooms import SHORT, add, answered, chats_of
from waiting import wait_until


@pytest.fixture
def other_model(tmp_path):
    families.save(tmp_path / "other", "lfm2")
    return str(tmp_path / "other")


@pytest.fixture
def switcher(open_chats, data_dir):
    return Switcher(open_chats().app, Settings(data_dir, weights="float32", kv_memory=20_000_000))


@pytest.fixture
def steps(monkeypatch):
    """No engine takes a step while this is cleared."""
    allowed, run = threading.Event(), Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: allowed.wait() and run(*given))
    yield allowed
    allowed.set()


def switched(switcher, model):
    switcher.start(model)
    wait_until(lambda: not switcher.running)
    return chats_of(switcher._app)


def test_chats_stay_each_answer_names_its_model_and_the_cache_survives(switcher, other_model):
    chats, first_model = chats_of(switcher._app), switcher.current
    chat_id = chats.start_about(add(chats))
    first = answered(chats, chat_id, "When?")
    second = answered(switched(switcher, other_model), chat_id, "Where?")
    assert "disk" not in second.receipt.reused_from and not switcher.take_news()
    third = answered(chats := switched(switcher, first_model), chat_id, "Why?")
    assert third.receipt.reused_from["disk"] >= first.generation.num_prompt_tokens
    models = [turn["model"] for turn in as_json(chats, chat_id)["turns"]]
    assert models == [first_model, other_model, first_model]


def test_running_answers_finish_first_and_new_ones_are_put_off(switcher, other_model, steps):
    chats = chats_of(switcher._app)
    answer = chats.ask("a" * 32, "Hello", SHORT)
    switcher.start(other_model)
    wait_until(lambda: "Waiting" in switcher.running.stage)
    with pytest.raises(RequestError, match="is under way"):
        switcher.start(other_model)
    with pytest.raises(LimitError, match="being changed"):
        chats.ask("b" * 32, "Hello", SHORT)
    steps.set()
    wait_until(lambda: not switcher.running)
    assert (answer.finish_reason, len(answer.tokens)) == ("length", 8)
    with pytest.raises(LimitError, match="being changed"):  # This view is of the old model.
        chats.ask("b" * 32, "Hello", SHORT)
    assert answered(chats_of(switcher._app), "b" * 32, "Hello").receipt.model == other_model


def test_a_cancelled_change_closes_the_new_engine(switcher, other_model, steps):
    def count_engines():
        return sum(each.name == "engine" for each in threading.enumerate())

    chats, num_engines = chats_of(switcher._app), count_engines()
    chats.ask("a" * 32, "Hello", SHORT)
    switcher.start(other_model)
    wait_until(lambda: "Waiting" in switcher.running.stage)
    switcher.cancel()
    wait_until(lambda: not switcher.running)
    steps.set()
    assert (count_engines(), switcher.take_news()) == (num_engines, "The change was cancelled.")
    assert answered(chats, "b" * 32, "Hello").receipt.model == chats.llm.model_name


def test_the_old_model_goes_on_if_the_new_one_fails(switcher, other_model, tmp_path):
    (tmp_path / "other" / "model.safetensors").write_bytes(b"junk")
    first_model = switcher.current
    chats = switched(switcher, other_model)
    assert "are damaged" in switcher.take_news() and not switcher.take_news()
    assert answered(chats, "a" * 32, "Hello").receipt.model == first_model


def test_a_deletion_reaches_the_cache_of_the_model_before(switcher, other_model, data_dir):
    answered(chats_of(switcher._app), "a" * 32, "A secret")
    chats = switched(switcher, other_model)
    assert list(data_dir.glob("kv-cache/*.kv"))
    chats.delete("a" * 32)
    assert not list(data_dir.glob("kv-cache/*.kv"))


def test_the_old_model_is_freed_and_the_pick_is_kept(switcher, other_model, data_dir, tmp_path):
    first_model, quiet = switcher.current, Notices(len, len)
    chats = switched(switcher, other_model)
    assert with_model(Settings(data_dir), quiet).model == other_model
    assert with_model(Settings(data_dir, "named"), quiet).model == "named"
    answered(chats, chats.start_about(add(chats)), "When?")
    decoder = weakref.ref(chats.llm.engine._engine.runner)
    switched(switcher, first_model)
    wait_until(lambda: not decoder())  # A view of it is still held, as by an open tab.


def test_a_model_that_was_held_during_the_change_is_freed_later(switcher, other_model, monkeypatch):
    monkeypatch.setattr("chatcore.app.switching._COLLECTION_PAUSE_SECONDS", ())
    held = [switched(switcher, other_model).llm.engine._engine]
    runner, earlier = weakref.ref(held[0].runner), set(threading.enumerate())
    monkeypatch.setattr("chatcore.app.switching._COLLECTION_PAUSE_SECONDS", (1,))
    gc.freeze()  # A server does so once it has started.
    try:
        switched(switcher, other_model)
        held.clear()
        wait_until(lambda: all(it.name != "switch" for it in {*threading.enumerate()} - earlier))
        assert not runner()
    finally:
        gc.unfreeze()


def test_a_call_during_or_after_the_last_models_end_is_told_to_try_again(
    load, tiny_model, monkeypatch
):
    client, closing, statuses = load(tiny_model[0]).engine, threading.Event(), []
    handle = client._engine.handle

    def slowly(command):
        if isinstance(command, TakeCensus):
            closing.set()
            wait_until(lambda: not handle(IsRunning()))
        return handle(command)

    def call():
        with pytest.raises(LimitError, match="Try again") as caught:
            client.call(TakeCensus())
        statuses.append(status_of(caught.value))

    monkeypatch.setattr(client._engine, "handle", slowly)
    (caller := threading.Thread(target=call)).start()
    closing.wait()
    client.retire()
    caller.join()
    call()
    assert statuses == [429, 429]


def test_a_tab_outlasts_the_engine_that_it_asks_for_progress(open_chats, steps, monkeypatch):
    def gone(*_, **__):
        raise ModelChangedError("The model has been changed.", retry_seconds=1)

    chats = open_chats()
    tab = Tab(chats.app, chats.owner_id, None, Shown(chat=chats.start_about(add(chats))))
    assert "Reading" in tab.load()["header"]
    monkeypatch.setattr("chatcore.llm.llm.LLM.count_cached", gone)
    assert tab.load().keys() == {"notice", "sidebar", "history"}


def test_a_change_waits_for_a_programs_answer_between_its_requests(
    switcher, other_model, monkeypatch
):
    checking, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr("chatcore.qa.run._check", lambda _: checking.set() or may_end.wait())
    chats = chats_of(switcher._app)
    asked = Conversation([SentMessage("user", "When?", document_ids=(add(chats),))])
    (turn,) = complete_chat(chats.library, asked, TurnOptions(SHORT))
    checking.wait()
    switcher.start(other_model)
    wait_until(lambda: not switcher.running or "Waiting" in switcher.running.stage)
    assert switcher.current != other_model
    may_end.set()
    wait_until(lambda: not switcher.running)
    assert (turn.ending.reason, switcher.current) == ("length", other_model)


def test_no_row_of_a_batch_is_failed_for_meeting_the_last_model(open_chats, tmp_path):
    (path := tmp_path / "rows.txt").write_text("A gull\nA ship\n")
    calls, task = Calls(open_chats().library), Classify(["bird", "boat"], [], "")

    def items():
        calls.llm.engine.retire()
        yield from lines_source(path).items()

    with pytest.raises(ModelChangedError):
        list(results_of(task, calls, items()))
