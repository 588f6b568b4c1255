"""Thinking is kept apart from text: in the parser, in a chat's history and in the API."""

import json
import random

import httpx
import pytest

import tiny
from chatcore.chat.options import ChatOptions
from chatcore.engine.sampling import sampler
from chatcore.llm.output_parser import OutputParser, format_stored, parse_stored
from rooms import add, answered
from serving import serving
from waiting import wait_until

OUTPUTS = [
    ("<think>\nHm.\n</think>\n\nYes.", ("Hm.", "Yes.")),
    ("\n<think>Still", ("Still", "")),
    (
        "<think>a < b </thin k>\n\nc </</think>\n  x <think>",
        ("a < b </thin k>\n\nc </", "  x <think>"),
    ),
    ("<think>\n\n</think>\n\nYes.", ("", "Yes.")),
    ("It ends with </think>.", ("", "It ends with </think>.")),
    (" <thinking>", ("", " <thinking>")),
    (" <thi", ("", " <thi")),
]


@pytest.mark.parametrize(("output", "parts"), OUTPUTS)
def test_any_cut_into_pieces_gives_the_same_parts_and_takes_nothing_back(output, parts):
    for seed in range(20):
        parser, rest, cuts = OutputParser(), output, random.Random(seed)
        while rest:
            size = cuts.randint(1, 1 + seed)
            parser.push(rest[:size])
            rest = rest[size:]
            assert parts[0].startswith(parser.thinking) and parts[1].startswith(parser.text)
        parser.finish()
        assert (parser.thinking, parser.text) == parts


@pytest.mark.parametrize(("output", "parts"), [*OUTPUTS, ("Hm.\n</think>\nYes.", ("Hm.", "Yes."))])
def test_what_any_release_has_stored_is_parsed(output, parts):
    for stored in (output, format_stored(*parts)):
        parsed = parse_stored(stored)
        assert (parsed.thinking, parsed.text) == parts


@pytest.fixture(params=["the model", "the template"])
def thinker(request, tmp_path, open_chats, monkeypatch):
    """Chats with a model that writes one fixed thought and answer. The parameter opens the thought."""
    opens = request.param == "the template"
    tiny.save_model(tmp_path, template=tiny.CHATML + "<think>" * opens)
    chats = open_chats(tmp_path)
    output = "<think>" * (not opens) + "PRIVATE</think>\n\nAt seven."
    script = [*chats.llm.tokenizer.encode_text(output), *[1] * 99]
    monkeypatch.setattr(
        sampler,
        "sample",
        lambda _, sequence, accepted: script[sequence.num_new_tokens + len(accepted)],
    )
    return chats


def test_thinking_is_stored_and_shown_but_stays_out_of_the_next_prompt(thinker):
    chat_id = thinker.create()
    first = thinker.ask(chat_id, "When?")
    wait_until(lambda: first.finish_reason and not thinker.autosaver.unsaved)
    assert (first.thinking, first.text) == ("PRIVATE", "At seven.")
    assert parse_stored(thinker.view(chat_id).turns[0].answer.text).thinking == "PRIVATE"
    prompt = thinker.llm.tokenizer.decode(thinker.ask(chat_id, "And?").generation._request.prompt)
    assert "At seven." in prompt and "PRIVATE" not in prompt


def test_the_api_gives_thinking_apart_whole_and_streamed(thinker):
    body = {"messages": [{"role": "user", "content": "When?"}]}
    with serving(thinker) as url:
        whole = httpx.post(f"{url}/v1/chat/completions", json=body).json()["choices"][0]["message"]
        lines = httpx.post(f"{url}/v1/chat/completions", json=body | {"stream": True}).text
        raw = httpx.post(f"{url}/v1/completions", json={"prompt": "a", "max_tokens": 99}).json()
    deltas = [json.loads(each[6:])["choices"][0]["delta"] for each in lines.split("\n\n")[:-2]]
    for key, text in {"reasoning_content": "PRIVATE", "content": "At seven."}.items():
        assert whole[key] == "".join(each.get(key, "") for each in deltas) == text
    assert raw["choices"][0]["text"].endswith("PRIVATE</think>\n\nAt seven.")


@pytest.mark.parametrize("thinks", [False, True])
def test_a_summary_of_sections_thinks_at_its_end_if_asked_to(tmp_path, open_chats, thinks):
    off = "{% if not enable_thinking %}<think></think>{% endif %}"
    tiny.save_model(tmp_path, template=tiny.CHATML + off)
    chats = open_chats(tmp_path)
    chat_id = chats.start_about(add(chats, text="The ferry leaves at seven. " * 50))
    chats.set_options(chat_id, ChatOptions(thinks=thinks))
    answer = answered(chats, chat_id, "Summarise it")
    last, *notes = (
        chats.llm.tokenizer.decode(each._request.prompt).endswith("</think>")
        for each in (answer.generation, *answer.preparations)
    )
    assert last != thinks and len(notes) > 1 and all(notes)


def test_a_text_that_quotes_a_closing_tag_is_stored_whole():
    parsed = parse_stored(format_stored("", text := "It ends so:\n</think>\nSee?"))
    assert (parsed.thinking, parsed.text) == ("", text)
