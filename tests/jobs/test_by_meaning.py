"""Labels and fields, with the real encoders."""

import pytest

from chatcore.errors import JobError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.extract import Extract, schema_of_fields
from chatcore.jobs.field_sources import FieldSources
from chatcore.jobs.held_back import HeldBack
from chatcore.jobs.sources import Item
from chatcore.jobs.task import results_of


def result_of(chats, task, text):
    ((_, result),) = results_of(task, Calls(chats.library), [Item({}, lambda: text)])
    return result


@pytest.mark.slow
def test_any_number_of_labels_is_narrowed_by_meaning(real_chats):
    labels = ["lost card", *(f"{n}" for n in range(1100))]
    task = Classify(labels, [("I cannot find my card", "lost card")], "")
    assert result_of(real_chats, task, "Ich habe meine Karte verloren")["label"] == "lost card"


def test_held_back_examples_are_not_shown_and_their_confusions_are_counted(open_chats):
    examples = [(f"heron {n}", "bird") for n in range(10)] + [
        (f"ferry {n}", "ship") for n in range(5)
    ]
    trial = HeldBack([], examples * 2, "")
    assert len(trial._held) == 3 and trial._held.keys().isdisjoint(dict(trial._task.examples))
    trial._task._candidates = lambda *_: {"bird": 0.0}
    assert trial.measure(Calls(open_chats().library)) == {
        "held_back": 3,
        "accuracy": 2 / 3,
        "confusions": [{"label": "ship", "taken_for": "bird", "count": 1}],
    }
    with pytest.raises(JobError, match="at least two"):
        HeldBack([], [("a", "bird"), ("b", "ship")], "")


@pytest.mark.parametrize(
    ("text", "name", "value", "expected"),
    [
        ("We sent a 40 kg crate.", "weight", 40, 40),
        ("We sent a 40 kg crate.", "weight", 4, None),
        ("We sent 12 crates.", "weight", 12, None),
        ('{"boxes": 7, "kg": 1200.5}', "weight", 7, None),
        ('{"boxes": 7, "kg": 1,200.5}', "weight", 1200.5, 1200.5),
        ("Sent by DHL.", "carrier", "dhl", "dhl"),
        ("Sent in groups.", "carrier", "UPS", None),
        ("It was sent on 9 March 2025.", "sent_date", "2025-03-09", "2025-03-09"),
        ("Total 320 euros.", "paid", True, None),
        ("Sent by post.", "carrier", "Unknown Express", None),
        ("Your lease ends on 3 May 2025.", "expiry_date", "3 May 2025", "3 May 2025"),
        ("Your lease began on 3 May 2025.", "expiry_date", "3 May 2025", None),
        ("The flat is small. Dogs and cats are not permitted.", "pets_allowed", True, False),
        ("The rent is due monthly.", "pets_allowed", True, None),
    ],
)
def test_a_value_stands_only_if_the_text_gives_it_for_its_field(
    real_llm, text, name, value, expected
):
    finding = FieldSources(text, real_llm.encoders).find(name, value, name.endswith("date"))
    assert finding.value == expected and (finding.source is None) == (expected is None)


@pytest.mark.slow
def test_a_field_is_found_in_a_text_longer_than_the_window_with_its_source(real_chats):
    filler = " ".join(f"Waves number {n} roll in all day." for n in range(700))
    text = f"{filler} The parcel's weight is 12.5 kg. {filler}"
    assert real_chats.llm.tokenizer.count([text])[0] > real_chats.llm.engine.info.window
    task = Extract(schema_of_fields(["weight:number"]), "", with_sources=True)
    result = result_of(real_chats, task, text)
    source = result["sources"]["weight"]
    assert result["weight"] == 12.5
    assert (
        source["text"] == text[source["start"] : source["end"]] == "The parcel's weight is 12.5 kg."
    )
