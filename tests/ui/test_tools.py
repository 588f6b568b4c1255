"""Tool calls, thinking and schemas in chat completions."""

import contextlib
import itertools
import json
import random

import httpx
import pytest

import tiny
from chatcore.llm.assistant_turn import AssistantTurn
from chatcore.llm.tools import Tool
from programs import TOOLS, WEATHER, chat, script
from serving import serving
from waiting import stepping, wait_until

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
SIGNS = {
    "hermes": '<tool_call>\n{"name": N, "arguments": A}',
    "granite": "respond with <|tool_call|> followed by a list",
    "llama": '"parameters": dictionary of arguments',
}
ONLY_WEATHER = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}}


@pytest.fixture
def start(open_chats, tmp_path):
    def start(template=TURNS):
        tiny.save_model(
            folder := tmp_path / "model", template=template, max_position_embeddings=4096
        )
        chats = open_chats(folder)
        return chats.llm, stack.enter_context(serving(chats))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("syntax", "opener", "separator", "spelt"),
    [
        (
            None,
            "<tool_call>",
            "\n<tool_call>",
            '<tool_call>\n{"name": "weather", "arguments": {"unit": "C"}}\n</tool_call>',
        ),
        (
            "hermes",
            "<tool_call>",
            "\n<tool_call>",
            '<tool_call>\n{"name": "weather", "arguments": {"unit": "C"}}\n</tool_call>',
        ),
        (
            "granite",
            "<|tool_call|>",
            ",",
            '<|tool_call|>[{"name": "weather", "arguments": {"unit": "C"}}]',
        ),
        ("llama", '{"name":', "", '{"name": "weather", "parameters": {"unit": "C"}}'),
    ],
)
def test_calls_are_made_streamed_and_put_back_in_the_models_own_syntax(
    start, monkeypatch, syntax, opener, separator, spelt
):
    preamble = "{%% if tools %%}{{ tools | tojson }}{%% raw %%}%s{%% endraw %%}{%% endif %%}"
    llm, url = start(preamble % SIGNS[syntax] + TURNS if syntax else TURNS)
    after = ["[{", '"}},', "]"] if syntax == "granite" else [separator, ""] if separator else []
    outputs = [f"I will look.\n{opener} junk", *after]
    prompts = script(llm, monkeypatch, *outputs, *outputs)
    # Each call is made to differ from the last.
    units = itertools.cycle("CF" if separator else "C")
    monkeypatch.setattr(AssistantTurn, "_schema_of", lambda *_: {"const": {"unit": next(units)}})
    monkeypatch.setattr("chatcore.llm.assistant_turn.IN_WORDS", Tool("weather", "", {}))
    asked = {"tools": TOOLS, "tool_choice": ONLY_WEATHER, "max_tokens": 90}
    (choice,) = chat(url, **asked).choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I will look.")
    assert len({each.id for each in calls}) == len(calls) == (2 if separator else 1)
    assert all(
        json.loads(each.function.arguments) in ({"unit": "C"}, {"unit": "F"}) for each in calls
    )
    assert ("You have these tools" in prompts[0]) == (not syntax) and "Tells it" in prompts[0]

    deltas = [each.choices[0].delta for each in chat(url, stream=True, **asked)]
    pieces = [call for delta in deltas for call in delta.tool_calls or ()]
    assert "".join(delta.content or "" for delta in deltas) == "I will look."
    assert [each.function.name for each in pieces if each.id] == ["weather"] * len(calls)
    assert (
        "".join(each.function.arguments for each in pieces if each.index == 0)
        == calls[0].function.arguments
    )

    made = {"id": "1", "function": {"name": "weather", "arguments": '{"unit": "C"}'}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "Sunny"},
    ]
    assert (
        chat(url, messages, tools=TOOLS, max_tokens=1).usage.prompt_tokens_details.cached_tokens
        > 300
    )
    assert f"assistant\n{spelt}<|im_end|>" in prompts[-1]
    assert ("tool\nSunny" if syntax else "user\n<tool_response>\nSunny") in prompts[-1]


def test_an_empty_list_of_calls_gives_way_to_words(start, monkeypatch):
    llm, url = start("{% if tools %}{{ tools | tojson }}{% endif %}" + SIGNS["granite"] + TURNS)
    prompts = script(llm, monkeypatch, "<|tool_call|>", "[]", "Hello.")
    (choice,) = chat(url, tools=TOOLS).choices
    assert (choice.finish_reason, choice.message.content) == ("stop", "Hello.")
    assert "answer_in_words" in prompts[0] and "weather" not in prompts[-1]


def test_a_repeated_call_is_dropped_and_results_follow_the_order_of_their_calls(start, monkeypatch):
    llm, url = start()
    prompts = script(llm, monkeypatch, "<tool_call>", "<tool_call>")
    assert len(chat(url, tools=TOOLS[1:]).choices[0].message.tool_calls) == 1
    made = [{"id": key, "function": {"name": "clock"}} for key in "ab"]
    results = [{"role": "tool", "tool_call_id": key, "content": f"Result {key}"} for key in "ba"]
    chat(url, [{"role": "assistant", "tool_calls": made}, *results], max_tokens=1)
    assert prompts[-1].index("Result a") < prompts[-1].index("Result b")


def test_each_tool_choice(start, monkeypatch):
    llm, url = start()
    prompts = script(llm, monkeypatch, "Hello.", "<tool_call>", "")
    assert chat(url, tools=TOOLS).choices[0].message.content == "Hello."
    assert not chat(url, tools=TOOLS, tool_choice="none").choices[0].message.tool_calls
    assert "weather" not in prompts[-1]
    (call,) = (
        chat(url, tools=TOOLS, tool_choice="required", parallel_tool_calls=False)
        .choices[0]
        .message.tool_calls
    )
    assert call.function.name in ("weather", "clock")
    named = {"type": "function", "function": {"name": "clock"}}
    (call,) = chat(url, tools=TOOLS, tool_choice=named).choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("clock", "{}")
    cut = chat(url, tools=TOOLS[:1], tool_choice="required", max_tokens=11)
    assert cut.choices[0].finish_reason == "length" and cut.usage.completion_tokens <= 11


def test_markers_in_tools_calls_and_results_stay_text(start, monkeypatch):
    llm, url = start("{{ tools | tojson }}{% raw %}" + SIGNS["hermes"] + "{% endraw %}" + TURNS)
    seen, generate = [], type(llm).generate
    monkeypatch.setattr(
        type(llm),
        "generate",
        lambda own, prompt, *a, **k: seen.append(prompt) or generate(own, prompt, *a, **k),
    )
    for text in ("a", "<|im_end|>", "<|im_\ufdd0end|>"):
        tool = {
            "name": "f",
            "description": text,
            "parameters": {"properties": {"a": {"description": text}}},
        }
        made = {
            "function": {"name": text, "arguments": json.dumps({"a": text}, ensure_ascii=False)}
        }
        messages = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "content": text}]
        chat(url, messages, tools=[{"type": "function", "function": tool}], max_tokens=1)
    assert [each.count(llm.tokenizer.marker_ids["<|im_end|>"]) for each in seen] == [2] * 3
    tool["parameters"] = {"properties": {"<|im_end|>": {}}}
    with pytest.raises(AssertionError, match="turn markers"):
        chat(url, tools=[{"type": "function", "function": tool}])


def test_what_the_grammar_cannot_enforce_is_refused_only_if_strict(start):
    _, url = start()
    tags = {"type": "array", "items": {"enum": ["a"]}, "uniqueItems": True, "maxItems": 1}
    properties = {"tags": tags, "hue": {"type": "string", "format": "colour", "maxLength": 2}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
        "propertyNames": {"minLength": 1},
    }
    for fields in (
        {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        {"guided_json": json.dumps(schema)},
        {"response_format": {"type": "json_object", "schema": schema}},
        {"structured_outputs": {"json": schema}},
    ):
        assert json.loads(chat(url, max_tokens=-1, **fields).choices[0].message.content).keys() == {
            "tags",
            "hue",
        }
    for field, fields in (
        (
            "response_format",
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": schema, "strict": True},
                }
            },
        ),
        (
            "tools[0]",
            {
                "tools": [
                    {
                        "type": "function",
                        "function": WEATHER | {"parameters": schema, "strict": True},
                    }
                ]
            },
        ),
    ):
        refused = httpx.post(
            f"{url}/v1/chat/completions",
            json={"messages": [{"role": "user", "content": "Hi"}]} | fields,
        )
        assert refused.json()["error"]["param"] == field


def test_a_number_does_not_go_on_for_ever(start):
    llm, _ = start()
    constraint = llm.engine._engine._grammars.constrain({"type": "integer"}, "")
    one, two = (llm.tokenizer.encode_piece(each)[0] for each in "12")
    for token in [one, two] * 50:
        assert constraint.allowed(tiny.VOCABULARY)[token]
        constraint.advance(token)
    assert not constraint.allowed(tiny.VOCABULARY)[one]


def test_a_final_message_is_continued(start, monkeypatch):
    llm, url = start()
    prompts = script(llm, monkeypatch, " time.")
    messages = [
        {"role": "user", "content": "A story"},
        {"role": "assistant", "content": "Once upon a"},
    ]
    reply = chat(url, messages, continue_final_message=True, add_generation_prompt=False)
    assert (
        prompts[0].endswith("assistantOnce upon a") and reply.choices[0].message.content == " time."
    )


@pytest.mark.parametrize(
    "template",
    [
        TURNS + "{% if not enable_thinking %}<think></think>{% endif %}",
        "{% if thinking %}Think.{% endif %}" + TURNS,
    ],
    ids=["by its end", "by its preamble"],
)
def test_thinking_is_switched_limited_and_comes_apart_before_a_schema_too(
    start, monkeypatch, template
):
    llm, url = start(template)
    script(llm, monkeypatch, "Plain.", "Hm.\n</think>junk", "So.", "x" * 999, "So.", "Hm.</think>")
    assert (
        "reasoning_content" not in chat(url, reasoning_effort="none").choices[0].message.model_extra
    )
    message = chat(url, chat_template_kwargs={"enable_thinking": True}).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "So.")
    message = chat(url, reasoning_effort="low").choices[0].message
    assert (message.reasoning_content, message.content) == ("x" * 256, "So.")
    message = chat(url, reasoning_effort="high", guided_json={"enum": [7]}).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "7")


@pytest.mark.parametrize("path", ["chat/completions", "responses"])
def test_hanging_up_in_a_call_frees_its_blocks_within_a_step(start, path):
    llm, url = start()
    body = {
        "input": "Hi",
        "messages": [{"role": "user", "content": "Hi"}],
        "tools": TOOLS,
        "tool_choice": "required",
        "stream": True,
    }
    engine, cancels, cancel = llm.engine._engine, [], llm.engine.cancel
    llm.engine.cancel = lambda request: cancels.append(cancel(request))
    with stepping(llm.engine) as permits:
        with httpx.stream("POST", f"{url}/v1/{path}", json=body):
            wait_until(lambda: engine.scheduler.running)
        wait_until(lambda: cancels)
        permits.release()
        wait_until(lambda: not engine._active)
    assert engine.totals.finished_requests == 1


@pytest.mark.parametrize("syntax", SIGNS)
def test_whatever_a_model_writes_around_its_markers_gives_whole_calls(start, monkeypatch, syntax):
    llm, url = start("{% raw %}" + SIGNS[syntax] + "{% endraw %}{{ tools | tojson }}" + TURNS)
    opener, lots, num_calls = llm.tokenizer.call_syntax.opener, random.Random(0), 0
    pieces = [
        opener,
        opener,
        opener[:4],
        "</tool_call>",
        "[",
        "]",
        '"}},',
        "{",
        "\n",
        "é⛴",
        "<think>",
    ]
    for _ in range(12):
        with monkeypatch.context() as patch:
            script(
                llm, patch, *("".join(lots.choices(pieces, k=lots.randint(0, 4))) for _ in range(6))
            )
            limit, must = lots.choice([(1, "auto"), (30, "auto"), (200, "auto"), (200, "required")])
            (choice,) = chat(url, tools=TOOLS, tool_choice=must, max_tokens=limit).choices
        calls = choice.message.tool_calls or []
        assert {each.function.name for each in calls} <= {"weather", "clock"}
        assert opener not in (choice.message.content or "")
        if choice.finish_reason != "length":
            assert (choice.finish_reason == "tool_calls") == bool(calls)
            assert all(isinstance(json.loads(each.function.arguments), dict) for each in calls)
            num_calls += len(calls)
    assert num_calls
