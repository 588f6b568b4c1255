"""Nothing but plain data crosses the engine's boundary."""

import pickle
import typing

import pytest

import tiny
from chatcore.engine import protocol
from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import IsRunning, ListTags, TakeCensus
from chatcore.errors import RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.extract import Extract, schema_of_fields
from chatcore.jobs.sources import Item
from chatcore.jobs.task import results_of
from chatcore.llm.llm import GenerationOptions
from rooms import add, answered, open_chat
from runs import swap_out


def copied(message):
    return pickle.loads(pickle.dumps(message))


class SerialisingClient(EngineClient):
    """It copies each command, reply, error and event, as a client of another process would."""

    crossed: typing.ClassVar[set] = set()

    def call(self, command):
        self.crossed.add(type(command))
        assert vars(copied(command)) == vars(command)
        try:
            return copied(super().call(copied(command)))
        except Exception as error:
            raise copied(error) from None

    def _deliver(self, request_id, event):
        self.crossed.add(type(event))
        super()._deliver(*copied((request_id, event)))


def test_the_product_works_through_a_client_that_serialises_everything(
    open_chats, tiny_model, monkeypatch
):
    monkeypatch.setattr("chatcore.engine.start.EngineClient", SerialisingClient)
    chats = open_chats(encoders=True)
    llm, engine = chats.llm, chats.llm.engine

    chat_id, length = open_chat(chats, document_id := add(chats))
    first = answered(chats, chat_id, "When?")
    prompt = first.generation._request.prompt
    assert first.tokens == tiny.oracle_greedy(tiny_model[1], prompt, 8)
    assert first.receipt.reused_tokens >= length and first.generation.num_ahead == 0

    swap_out(engine)
    chats.bring_back(chat_id)
    assert answered(chats, chat_id, "And?").receipt.reused_from["host"] >= length

    schema = schema_of_fields(["late:boolean"])
    for task, key in (Extract(schema, ""), "late"), (Classify(["bird", "boat"], [], ""), "label"):
        ((_, result),) = results_of(task, Calls(chats.library), [Item({}, lambda: "A heron")])
        assert result[key] in (True, False, None, "bird", "boat") and "error" not in result
    with pytest.raises(RequestError, match="schema cannot be used"):
        llm.require_schema({"type": "heron"})

    assert llm.encoders.split(["A ferry"]) == [[("A ferry", 3)]]

    stopped = llm.generate(prompt, GenerationOptions(500, ignore_eos=True))
    stopped.cancel()
    assert stopped.wait(60) and stopped.finish_reason == "cancelled"

    assert f"document:{document_id}" in engine.call(TakeCensus()).holdings
    chats.library.delete(document_id)
    assert not {tag for tag in engine.call(ListTags()) if tag.startswith(("document", "chat"))}
    chats.app.close()
    assert not (engine.call(IsRunning()) or engine.call(protocol.IsReady()))

    every = {*protocol.Command.__subclasses__(), *typing.get_args(protocol.Event)}
    assert SerialisingClient.crossed == every
