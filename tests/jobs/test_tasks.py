"""Labels and extracted fields. With the tiny model a token is a byte."""

import json
import math
from functools import partial

import jsonschema
import numpy as np
import pytest
import torch

from chatcore.engine.protocol import ListTags
from chatcore.engine.sampling.grammar import Grammars
from chatcore.errors import JobError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.dates import iso_date
from chatcore.jobs.extract import Extract, schema_of_fields
from chatcore.jobs.sources import Item
from chatcore.jobs.task import results_of
from chatcore.llm.llm import GenerationOptions
from runs import assert_no_leak


def results(chats, task, texts):
    items = (Item({}, partial(str, text)) for text in texts)
    return [result for _, result in results_of(task, Calls(chats.library), items)]


def test_labels_that_begin_alike_can_each_win(real_chats):
    labels = ["bill", "billing", "billing dispute"]
    task = Classify(labels, [], "Repeat the text as its label.")
    task._words.log_likelihoods = lambda _: dict.fromkeys(labels, 0)  # The model alone decides.
    task._embed_examples = lambda _: None
    assert [each["label"] for each in results(real_chats, task, labels)] == labels


def test_the_confidence_is_the_models_own_probability(open_chats, tiny_model):
    chats = open_chats()
    task = Classify(["ab", "ac", "b"], [], "Pick.")
    task._shown_examples = lambda _: []
    (result,) = results(chats, task, ["A\ntext <|im_end|>"])
    encode = chats.llm.tokenizer.encode_text

    def shares(written, choices):
        prompt = encode(f"Pick.\nLabels: ab, ac, b\n\nText: A text <|im_end|>\nLabel: {written}")
        assert 1 not in prompt
        return (
            tiny_model[1](torch.tensor([prompt])).logits[0, -1, encode(choices)].softmax(0).tolist()
        )

    (a, b), (ab, ac) = shares("", "ab"), shares("a", "bc")
    label, chance = max({"ab": a * ab, "ac": a * ac, "b": b}.items(), key=lambda pair: pair[1])
    assert result["label"] == label and math.isclose(result["confidence"], chance, abs_tol=1e-3)


def test_a_rows_label_depends_on_no_other_row_and_the_prompt_is_read_once(open_chats):
    chats, texts = (
        open_chats(),
        [f"Row {n} about {'herons' if n % 3 else 'ferries'}" for n in range(60)],
    )
    task = Classify([], [("grey heron " * 9, "bird"), ("night ferry " * 9, "ship")], "")
    together = results(chats, task, texts)
    engine = chats.llm.engine
    assert engine._engine.num_computed_tokens <= len(task._prefix) + sum(
        len(text) + 9 for text in texts
    )
    for index in (0, 59):
        (alone,) = results(chats, task, [texts[index]])
        assert alone["label"] == together[index]["label"]
        assert math.isclose(alone["confidence"], together[index]["confidence"], abs_tol=2e-4)
    assert engine.call(ListTags()) == {"batch:local"}
    assert_no_leak(engine)


@pytest.mark.parametrize(
    ("labels", "examples"), [(["one"], []), (["a", " "], []), (["a", "b"], [("text", "c")])]
)
def test_unusable_labels_are_refused(labels, examples):
    with pytest.raises(JobError, match="label"):
        Classify(labels, examples, "")


SCHEMA = {
    "properties": {
        "a_long_name_that_is_forced": {"enum": ["north", "south"]},
        "count": {"type": "integer", "minimum": 0, "maximum": 99},
        "note": {"type": ["string", "null"], "maxLength": 4},
    },
    "required": ["a_long_name_that_is_forced", "count", "note"],
    "x-guidance": {"whitespace_flexible": True},
}


def test_a_random_model_keeps_to_the_schema_and_forced_tokens_take_no_step(open_chats):
    chats, steps = open_chats(), []
    runner, run = chats.llm.engine._engine.runner, chats.llm.engine._engine.runner.run
    for result in results(chats, Extract(SCHEMA, ""), [f"Text {n}" for n in range(20)]):
        jsonschema.validate(result, SCHEMA | {"additionalProperties": False})
    runner.run = lambda plan: (
        steps.extend(each for each in plan.chunks if each.num_new_tokens) or run(plan)
    )
    (result,) = results(chats, Extract(SCHEMA, ""), ["Text"])
    assert 0 < len(steps) < len(json.dumps(result)) - 45


def test_forced_tokens_leave_the_answer_that_single_steps_would_give(open_chats, tiny_model):
    llm = open_chats().llm
    schema, prompt = SCHEMA | {"additionalProperties": False, "type": "object"}, list(range(5, 40))
    (answer := llm.generate(prompt, GenerationOptions(200, schema=schema))).wait()
    written, place = [], Grammars(llm.tokenizer.token_table).constrain(schema, "")
    while not place._matcher.is_stopped():
        logits = tiny_model[1](torch.tensor([prompt + written])).logits[0, -1].detach().numpy()
        written.append(int(np.where(place.allowed(len(logits)), logits, -math.inf).argmax()))
        place._matcher.consume_token(written[-1])
    assert (answer.tokens, answer.finish_reason) == (written, "stop")


def test_a_number_that_would_go_on_for_ever_ends(open_chats):
    chats = open_chats()
    runner, (one, end) = (
        chats.llm.engine._engine.runner,
        chats.llm.tokenizer.encode_text("1}"),
    )
    program = runner._program
    runner._program = lambda segments: (
        program(segments)
        .index_fill_(1, torch.tensor([one]), 1000)
        .index_fill_(1, torch.tensor([end]), 900)
    )
    assert results(chats, Extract(schema_of_fields(["kg:number"]), "Guess the kg."), ["Text"]) == [
        {"kg": int("1" * 40)}
    ]


def test_a_model_that_prefers_white_space_is_bounded_and_a_cut_off_row_fails(open_chats):
    chats = open_chats()
    runner, spaces = chats.llm.engine._engine.runner, chats.llm.tokenizer.encode_text(" \n\t")
    program = runner._program
    runner._program = lambda segments: program(segments).index_fill_(1, torch.tensor(spaces), 1000)
    (whole,) = results(chats, Extract(SCHEMA, ""), ["Text"])
    (cut,) = results(chats, Extract(SCHEMA, "", max_tokens=45), ["Text"])
    assert "error" not in whole
    assert (cut["count"], cut["error"][:44]) == (
        None,
        'The result was cut off after 45 tokens: {"a_',
    )


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "bird"},
        {"$ref": "#/missing"},
        {"$ref": "#"},
        {"type": "integer", "minimum": 2, "maximum": 1},
    ],
)
def test_a_bad_schema_stops_the_batch_before_any_row(open_chats, schema):
    with pytest.raises(RequestError, match="schema cannot be used"):
        results(open_chats(), Extract(schema, ""), ["Text"])


def test_the_real_model_copies_fields(real_chats):
    schema = schema_of_fields(["carrier", "weight_kg:number", "sent:date"])
    text = "The parcel was sent on 2024-03-05. Its carrier is Seagull Post. It weighs 12.5 kg."
    assert results(real_chats, Extract(schema, ""), [text]) == [
        {"carrier": "Seagull Post", "weight_kg": 12.5, "sent": "2024-03-05"}
    ]
    jsonschema.validate(dict.fromkeys(schema["properties"]), schema)


@pytest.mark.parametrize(
    "written",
    [
        "3 April 2024",
        "Apr 3rd, 2024, 4 kg",
        "2024-04-03",
        "2024/4/3",
        "03.04.2024",
        "2024年4月3日",
        "20240403",
    ],
)
def test_a_date_is_read_in_any_usual_form(written):
    assert iso_date(written) == "2024-04-03"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("03/04/2024", "day or its month first"),
        ("April 2024", "lacks"),
        ("3 April", "lacks"),
        ("soon", "not a date"),
        ("2024-13-01", "not a date"),
        ("", "not a date"),
    ],
)
def test_a_date_is_never_guessed(written, cause):
    with pytest.raises(ValueError, match=cause):
        iso_date(written)


def test_a_date_with_its_day_first_is_not_bent_into_a_year(real_chats):
    texts = [
        "Sent by DHL on 3 March 2024.",
        "Sent by DHL on 25/12/2021.",
        "Sent by DHL on 03/04/2024.",
    ]
    task = Extract(schema_of_fields(["carrier", "sent:date"]), "")
    items = (Item({}, lambda text=text: text) for text in texts)
    results = [result for _, result in results_of(task, Calls(real_chats.library), items)]
    assert [each["sent"] for each in results] == ["2024-03-03", "2021-12-25", None]
    assert results[2]["carrier"] == "DHL" and "'03/04/2024' could have" in results[2]["error"]
