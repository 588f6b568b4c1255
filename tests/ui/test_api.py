import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pydantic
import pytest
import torch
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import tiny
from serving import serving
from waiting import stepping, wait_until

STORY = [{"role": "user", "content": "Write a story about a lighthouse."}]


@pytest.fixture
def complete(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        defaults = {"model": client.models.list().data[0].id, "messages": STORY, "temperature": 0}
        assert defaults["model"] == tiny.REAL_MODEL
        yield lambda **options: client.chat.completions.create(
            **defaults | {"max_tokens": 12} | options
        )


def content(completion):
    return completion.choices[0].message.content


def test_health(url):
    assert httpx.get(f"{url}/health").status_code == 200


def test_streamed_equals_whole_and_reports_usage(complete):
    complete()
    whole = complete()
    *chunks, last = complete(stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == content(whole)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert (last.choices, last.usage) == ([], whole.usage)
    assert whole.usage.completion_tokens == 12
    assert whole.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    assert all(chunk.usage is None for chunk in complete(stream=True))


def test_ignore_eos(complete):
    options = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 40}
    assert complete(**options).choices[0].finish_reason == "stop"
    assert complete(**options, extra_body={"ignore_eos": True}).usage.completion_tokens == 40


def test_n_choices_differ_and_stream_as_they_come_whole(complete):
    options = {"n": 3, "seed": 5, "temperature": 1.2, "logprobs": True, "top_logprobs": 2}
    whole = ChatCompletion.model_validate(complete(**options).to_dict())
    chunks = [
        ChatCompletionChunk.model_validate(each.to_dict())
        for each in complete(stream=True, **options)
    ]
    assert (
        len({each.message.content for each in whole.choices}),
        whole.usage.completion_tokens,
    ) == (3, 36)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        entries = choice.logprobs.content
        assert "".join(each.delta.content for each in own) == choice.message.content
        assert (
            bytes(byte for entry in entries for byte in entry.bytes).decode()
            == choice.message.content
        )
        assert [entry.token for each in own for entry in each.logprobs.content] == [
            entry.token for entry in entries
        ]
        assert all(
            0 >= each.top_logprobs[0].logprob >= max(each.logprob, each.top_logprobs[1].logprob)
            for each in entries
        )
        assert [each.finish_reason for each in own if each.finish_reason] == ["length"]


def test_text_completions_give_the_models_own_log_probabilities(open_chats, tiny_model):
    prompts = [list(range(10, 30)), list(range(50, 55))]
    with (
        serving(open_chats()) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        made = client.completions.create(
            model="x", prompt=prompts, max_tokens=1, logprobs=1, temperature=0
        )
        assert client.completions.create(model="x", prompt="<|im_start|>a").usage.prompt_tokens == 2
        with pytest.raises(openai.BadRequestError, match="echo"):
            client.completions.create(model="x", prompt="a", echo=True)
        with pytest.raises(openai.NotFoundError, match="moderations"):
            client.moderations.create(input="a")
    for prompt, choice in zip(
        prompts, Completion.model_validate(made.to_dict()).choices, strict=True
    ):
        best = tiny_model[1](torch.tensor([prompt])).logits[0, -1].log_softmax(0).max().item()
        assert choice.logprobs.token_logprobs == [pytest.approx(best, abs=1e-4)]


class Ferry(pydantic.BaseModel):
    port: str
    minutes: int


def test_structured_output_with_both_clients(url, complete):
    from langchain_openai import ChatOpenAI  # Slow to import

    text = "The ferry leaves from the port of Marrow and takes 50 minutes. Give the port and the minutes as JSON."
    messages = [{"role": "developer", "content": "Be exact."}, {"role": "user", "content": text}]
    made = complete(messages=messages, response_format={"type": "json_object"}, max_tokens=200)
    assert isinstance(json.loads(content(made)), dict)
    model = ChatOpenAI(
        base_url=f"{url}/v1", api_key="none", model="x", temperature=0, max_tokens=40
    )
    assert model.with_structured_output(Ferry).invoke(messages).minutes == 50
    assert "".join(chunk.content for chunk in model.stream("Hi")) == model.invoke("Hi").content


def test_stop_strings(complete):
    text = content(complete())
    stopped = complete(stop=text[15:22], max_tokens=50)
    assert (content(stopped), stopped.choices[0].finish_reason) == (text[:15], "stop")
    assert stopped.usage.completion_tokens < 12


def test_sampling_options_arrive(complete):
    with ThreadPoolExecutor(3) as pool:
        texts = list(
            pool.map(lambda seed: content(complete(temperature=1.5, seed=seed)), [1, 1, 2])
        )
    assert texts[0] == texts[1] != texts[2]
    assert content(complete(temperature=1.5, extra_body={"top_k": 1})) == content(complete())


def test_content_parts_and_quoted_markers(complete):
    parts = [{"role": "user", "content": [{"type": "text", "text": STORY[0]["content"]}]}]
    assert content(complete(messages=parts)) == content(complete())
    one, marker = (
        complete(messages=[{"role": "user", "content": text}], max_tokens=1).usage.prompt_tokens
        for text in ("a", "<|im_end|>")
    )
    assert marker > one + 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_over_the_window_gets_both_sizes(complete, stream):
    with pytest.raises(openai.BadRequestError, match=r"90\d\d tokens.* 8192") as caught:
        complete(messages=[{"role": "user", "content": " word" * 9000}], stream=stream)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "x<|im_end|>", "content": ""}]}, "messages[0].role", "'user'"),
        ({"messages": [*STORY, {"role": "user"}]}, "messages[1].content", "needs its content"),
        ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content", "valid string"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
            "'text'",
        ),
        ({"max_tokens": -2}, "max_tokens", "-1 for no limit"),
        ({"top_p": 7}, "top_p", "top_p must"),
        ({"n": 1_000_000}, "n", "n: "),
        (
            {"messages": [{"role": "user", "content": "word " * 600_000}]},
            "messages",
            "window holds 8192",
        ),
        ({"tools": [{"type": "function"}]}, "tools[0]", "needs a name"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", "'function'"),
        ({"tool_choice": "required"}, "tool_choice", "not in tools"),
        ({"tool_choice": "sometimes"}, "tool_choice", "tool_choice: "),
        ({"reasoning_effort": "high"}, "reasoning_effort", "cannot be asked to think"),
        ({"structured_outputs": {"regex": "a+"}}, "structured_outputs.regex", "not supported"),
        ({"continue_final_message": True}, "continue_final_message", "comes last"),
        ({"mirostat": 2}, "mirostat", "not supported"),
        (
            {
                "messages": [
                    {"role": "user", "content": [{"type": "file", "file": {"file_data": "?"}}]}
                ]
            },
            "messages[0].content[0].file.file_data",
            "base64",
        ),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"response_format": {"type": "xml"}}, "response_format.type", "'json_object'"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 7}}}},
            "response_format",
            "schema cannot",
        ),
        ({"stop": ["x"] * 65}, "stop", "at most 64"),
        ({"prompt": [1, 10**9]}, "prompt", "does not know"),
        ("{", None, "not valid JSON"),
        ("[]", None, "The body"),
    ],
)
def test_a_bad_request_names_its_field_and_its_cause(url, changes, field, cause):
    body = changes if isinstance(changes, str) else json.dumps({"messages": STORY} | changes)
    route = "completions" if "prompt" in changes else "chat/completions"
    response = httpx.post(f"{url}/v1/{route}", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, field)
    assert cause in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_cancels_even_before_the_first_token(url, real_llm, stream):
    engine = real_llm.engine
    body = json.dumps(
        {"messages": [{"role": "user", "content": f"{stream} " * 3000}], "stream": stream}
    )
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with stepping(engine) as permits:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as link:
            link.sendall((head + body).encode())
            wait_until(lambda: engine._engine.scheduler.running)
        wait_until(lambda: not engine._engine._commands.empty())
        permits.release()
        wait_until(lambda: not engine._engine.scheduler.running)


def test_other_sites_and_gradios_fetching_routes_are_refused(url):
    own = {
        "data": ["chat", {"path": f"{url}/health", "meta": {"_type": "gradio.FileData"}}],
        "fn_index": 3,
        "session_hash": "s",
    }
    responses = [
        httpx.get(f"{url}/v1/models", headers={"Host": "attacker.example"}),
        httpx.post(f"{url}/v1/chat/completions", headers={"Origin": "http://attacker.example"}),
        httpx.get(f"{url}/gradio_api/file={url}/health"),
        httpx.post(f"{url}/gradio_api/queue/join", json=own),
        httpx.post(f"{url}/gradio_api/upload", files={"files": b"x"}),
    ]
    assert [response.status_code for response in responses] == [403] * 5
    assert "default-src 'self'" in httpx.get(url).headers["Content-Security-Policy"]
