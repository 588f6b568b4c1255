"""Documents over HTTP, and stored responses."""

import base64
import json
import time
from types import SimpleNamespace

import httpx
import openai
import pytest
from openai.types import FileObject

from chatcore.engine.protocol import ListTags
from chatcore.qa.answer import Answer
from chatcore.store import responses
from programs import WEATHER, chat, respond, script
from rooms import TEXT
from serving import serving


@pytest.fixture
def served(open_chats):
    with (
        serving(chats := open_chats()) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
    ):
        yield chats, url, client


def upload(client, name="notes.txt", text=TEXT):
    return client.files.create(file=(name, text.encode()), purpose="user_data")


def about(question, **file):
    return [
        {
            "role": "user",
            "content": [{"type": "file", "file": file}, {"type": "text", "text": question}],
        }
    ]


def stored_bytes(data_dir):
    return b"".join(path.read_bytes() for path in data_dir.rglob("*") if path.is_file())


def test_files_are_the_librarys(served):
    chats, url, client = served
    files = [upload(client, f"{number}.txt", f"Words {number}") for number in range(3)]
    assert FileObject.model_validate(files[0].to_dict()).bytes == 7
    assert list(client.files.list(limit=2, order="asc")) == files
    assert [each.name for each in chats.search("").documents] == ["2.txt", "1.txt", "0.txt"]
    assert client.files.content(files[0].id).read() == b"Words 0"
    assert client.files.delete(files[0].id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(files[0].id)
    with pytest.raises(openai.BadRequestError, match=r"bad\.pdf cannot be read") as caught:
        upload(client, "bad.pdf", "%PDF-1.4")
    assert caught.value.param == "file"
    assert httpx.get(f"{url}/v1/files?limit=0").json()["error"]["param"] == "limit"


def test_a_file_is_read_once_by_id_or_inline_and_its_answer_is_cited(served, monkeypatch):
    _, url, client = served
    monkeypatch.setattr(Answer, "text", "The code word is heron. The ferry leaves at seven.")
    file_id, data = upload(client).id, base64.b64encode(TEXT.encode()).decode()
    first = chat(url, about("What is the code word?", file_id=file_id), max_tokens=4)
    message = first.choices[0].message
    citations = [each.url_citation for each in message.annotations]
    sentences = ["The code word is heron.", "The ferry leaves at seven."]
    assert [message.content[it.start_index : it.end_index] for it in citations] == sentences
    assert [each.quote for each in citations] == sentences and message.supported is True
    assert httpx.get(citations[0].url).text == TEXT

    inline = about("When?", filename="other.txt", file_data=f"data:text/plain;base64,{data}")
    *_, last, usage = chat(
        url, inline, max_tokens=4, stream=True, stream_options={"include_usage": True}
    )
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert usage.usage.prompt_tokens_details.cached_tokens > len(TEXT)
    assert "supported" in last.choices[0].delta.model_extra and len(client.files.list().data) == 1


def test_a_file_may_follow_its_question_and_no_turn_is_dropped_in_silence(served):
    _, url, client = served
    file = {"role": "user", "content": [{"type": "file", "file": {"file_id": upload(client).id}}]}
    turn = [
        {"role": "user", "content": "The code word?"},
        {"role": "assistant", "content": "Heron."},
    ]
    assert "supported" in chat(url, [turn[0], file], max_tokens=1).choices[0].message.model_extra
    with pytest.raises(AssertionError, match="context_length_exceeded"):
        chat(url, [*turn * 60, turn[0], file], max_tokens=1)


def test_with_a_schema_a_file_stands_in_the_prompt_and_its_kv_goes_with_it(served, monkeypatch):
    chats, url, client = served
    file_id, prompts = upload(client).id, script(chats.llm, monkeypatch)
    reply = chat(url, about("Late?", file_id=file_id), guided_json={"type": "boolean"})
    assert reply.choices[0].message.content in ("true", "false") and TEXT.strip() in prompts[0]
    client.files.delete(file_id)
    assert not chats.llm.engine.call(ListTags())


def test_a_response_goes_on_from_resident_kv_and_is_erased_with_it(served, data_dir):
    chats, url, client = served
    first = respond(
        url,
        "The word is puffin.",
        instructions="Be brief.",
        max_output_tokens=9,
        guided_json={"type": "string", "pattern": "^[a-z]{20}$"},
    )
    assert (first.status, first.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    second = respond(
        url, "And?", instructions="Be brief.", previous_response_id=first.id, max_output_tokens=2
    )
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1
    assert client.responses.retrieve(first.id).output_text == first.output_text
    client.responses.delete(second.id)
    assert not chats.llm.engine.call(ListTags())
    respond(url, "And?", previous_response_id=first.id, max_output_tokens=2)
    client.responses.delete(first.id)
    assert b"puffin" not in stored_bytes(data_dir) and not chats.llm.engine.call(ListTags())
    unstored = respond(url, store=False, max_output_tokens=1)
    for key in (first.id, unstored.id):
        with pytest.raises(openai.NotFoundError) as caught:
            client.responses.create(input="Hi", previous_response_id=key)
        assert caught.value.param == "previous_response_id"


def test_a_streamed_response_builds_its_items_and_a_result_follows_its_call(served, monkeypatch):
    chats, url, client = served
    prompts = script(
        chats.llm, monkeypatch, *["<think>Hm.</think>Wait.<tool_call>", ""] * 2, "Warm."
    )
    tools = [{"type": "function", **WEATHER}]
    events = respond(url, tools=tools, stream=True)
    assert [each.sequence_number for each in events] == list(range(len(events)))
    done = [each.item for each in events if each.type == "response.output_item.done"]
    assert done == events[-1].response.output and events[-1].type == "response.completed"
    deltas = [each.delta for each in events if each.type.endswith(".delta")]
    assert "".join(deltas) == f"Hm.Wait.{done[2].arguments}"
    with client.responses.stream(model="x", input="Hi", tools=tools) as stream:
        call = (response := stream.get_final_response()).output[-1]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "21"}
    assert (
        respond(url, [result], tools=tools, previous_response_id=response.id).output_text == "Warm."
    )
    assert (
        f"{call.arguments}}}\n</tool_call>" in prompts[-1] and "<tool_response>\n21" in prompts[-1]
    )
    form = {"type": "json_schema", "name": "x", "schema": {"enum": ["a"]}, "strict": True}
    assert json.loads(respond(url, text={"format": form}).output_text) == "a"


def test_a_responses_citations_go_with_their_document(served, monkeypatch, data_dir):
    _, url, client = served
    monkeypatch.setattr(Answer, "text", "The code word is heron.")
    file_id = upload(client).id
    content = [
        {"type": "input_file", "file_id": file_id},
        {"type": "input_text", "text": "The code word?"},
    ]
    events = respond(url, [{"role": "user", "content": content}], max_output_tokens=3, stream=True)
    first = events[-1].response
    (citation,) = first.output[0].content[0].annotations
    assert (citation.file_id, citation.filename, citation.index) == (file_id, "notes.txt", 23)
    assert "response.output_text.annotation.added" in [each.type for each in events]
    second = respond(url, "And the ferry?", previous_response_id=first.id, max_output_tokens=1)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
    client.files.delete(file_id)
    assert not client.responses.retrieve(first.id).output[0].content[0].annotations
    assert b"leaves at seven" not in stored_bytes(data_dir)


def test_a_response_expires_unless_a_later_one_goes_on_from_it(served, monkeypatch):
    chats, url, _ = served
    kept, forgotten = (respond(url, max_output_tokens=1).id for _ in range(2))
    for share, previous in ((0.6, kept), (1.2, None)):
        clock = SimpleNamespace(
            time=lambda share=share: time.time() + share * responses.KEPT_SECONDS
        )
        monkeypatch.setattr(responses, "time", clock)
        respond(url, previous_response_id=previous, max_output_tokens=1)
    assert [httpx.get(f"{url}/v1/responses/{it}").status_code for it in (kept, forgotten)] == [
        200,
        404,
    ]
    assert chats.app.store.count_bytes(chats.owner_id) > 0


def test_anothers_file_or_response_is_refused_like_one_that_does_not_exist(open_chats, serve_room):
    _, ada, bo = serve_room(open_chats())
    file_id = ada.post("/v1/files", files={"file": ("a.txt", TEXT)}).json()["id"]
    response_id = ada.post("/v1/responses", json={"input": "Hi", "max_output_tokens": 1}).json()[
        "id"
    ]
    for key, send in (
        (file_id, lambda key: bo.get(f"/v1/files/{key}")),
        (file_id, lambda key: bo.get(f"/v1/files/{key}/content")),
        (file_id, lambda key: bo.get(f"/v1/files?after={key}")),
        (file_id, lambda key: bo.delete(f"/v1/files/{key}")),
        (
            file_id,
            lambda key: bo.post("/v1/chat/completions", json={"messages": about("?", file_id=key)}),
        ),
        (response_id, lambda key: bo.get(f"/v1/responses/{key}")),
        (response_id, lambda key: bo.delete(f"/v1/responses/{key}")),
        (
            response_id,
            lambda key: bo.post("/v1/responses", json={"input": "?", "previous_response_id": key}),
        ),
    ):
        theirs, unknown = send(key), send(key[:5] + "f" * 32)
        assert (theirs.status_code, theirs.text) == (404, unknown.text)
    assert bo.get("/v1/files").json()["data"] == []
