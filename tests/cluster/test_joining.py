"""What a replica must do before it serves, with real engines behind links that can be cut."""

import queue
from contextlib import closing

import pytest

import tiny
from chatcore.cluster import client
from chatcore.cluster.client import ClusterClient
from chatcore.cluster.replica import Greeting, LostError
from chatcore.documents.document import read_document
from chatcore.engine.protocol import (
    CountCached,
    Finished,
    Forget,
    IsReady,
    ListTags,
    Request,
    Shutdown,
    Submit,
)
from chatcore.errors import EngineError, ModelError
from chatcore.library.cleanup import stale_tags
from waiting import wait_until


class Wire:
    def __init__(self, engine, model="same"):
        self.engine, self.model, self.state, self.missed = engine, model, "down", set()
        self.session, self.is_cut, self._events = "", False, queue.SimpleQueue()

    def cut(self):
        self.is_cut = True
        self._events.put(None)

    def greet(self):
        if self.is_cut:
            raise LostError
        return Greeting("", self.engine.info, self.model)

    def events(self):
        return iter(self._events.get, None)

    def send(self, command):
        if isinstance(command, Submit):
            self.engine.submit(
                command.request, lambda event: self._events.put([(command.request.id, event)])
            )
            return [None]
        return [self.cut() if isinstance(command, Shutdown) else self.engine.call(command)]

    def wait(self, sent):
        return sent[0]

    def call(self, command):
        return self.wait(self.send(command))


def test_a_replica_that_was_down_erases_what_it_missed_before_it_serves(
    load, tiny_model, monkeypatch
):
    monkeypatch.setattr(client, "_RETRY_SECONDS", 0.01)
    wire, deleted, events = Wire(load(tiny_model[0]).engine), set(), []
    with closing(ClusterClient([wire], "same", lambda tags: list(tags & deleted))) as cluster:
        for number, tag in enumerate(("chat:withdrawn", "chat:deleted", "chat:kept")):
            cluster.submit(Request([number + 5] * 70, 1, "ada", tag=tag), events.append)
        wait_until(lambda: events.count(Finished("length")) == 3)
        wire.cut()
        wait_until(lambda: not cluster.call(IsReady()))
        with pytest.raises(EngineError, match="No replica"):
            cluster.submit(Request([5], 1, "ada"), print)
        assert not cluster.call(Forget(["chat:withdrawn"], ""))
        assert cluster.call(CountCached(Request([5], 0, "ada"), is_for_display=True)) == 0
        deleted.add("chat:deleted")
        wire.is_cut = False
        wait_until(lambda: cluster.call(IsReady()))
        assert wire.engine.call(ListTags()) == {"chat:kept"}
        assert cluster.call(Forget([], ""))


def test_a_withdrawal_stays_on_record_until_every_replica_has_it(open_chats, monkeypatch):
    chats, told, is_everywhere = open_chats(), [], False
    engine, eraser = chats.llm.engine, chats.app.store.eraser
    chats.attach(chat_id := chats.create(), key := chats.library.add(read_document(tiny.SAMPLE)))
    call = engine.call

    def call_with_a_replica_down(command):
        if not isinstance(command, Forget):
            return call(command)
        told.extend(command.tags)
        return is_everywhere

    monkeypatch.setattr(engine, "call", call_with_a_replica_down)
    chats.change_documents(chat_id, removed=[key])
    chats.app.cleaner.forget_deleted("")
    assert len(told) == len(eraser.pending("kv")) == 1
    assert stale_tags(told, chats.app.store) == told
    is_everywhere = True
    chats.app.cleaner.forget_deleted("")
    assert len(told) == 1 and not eraser.pending("kv")


def test_a_request_whose_call_fails_is_moved(load, tiny_model, monkeypatch):
    monkeypatch.setattr(client, "_RETRY_SECONDS", 0.01)
    wire, events = Wire(load(tiny_model[0]).engine), []
    with closing(ClusterClient([wire], "same", list)) as cluster:

        def fail(_sent):
            del wire.send, wire.wait
            raise LostError

        wire.send, wire.wait, wire.end = id, fail, lambda _: wire._events.put(None)
        cluster.submit(Request([5], 1, "ada"), events.append)
        wait_until(lambda: Finished("length") in events)


def test_a_replica_with_another_model_is_refused(load, tiny_model):
    engine = load(tiny_model[0]).engine
    with pytest.raises(ModelError, match="Replica 2 has another model"):
        ClusterClient([Wire(engine), Wire(engine, "other")], "same", list)
