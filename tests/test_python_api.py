import pytest

import chatcore
import tiny
from chatcore.errors import ChatcoreError
from chatcore.session import Chatcore


def test_the_manuals_example(data_dir):
    with chatcore.Chatcore(tiny.REAL_MODEL, data_dir=data_dir) as core:
        guide = core.read(tiny.SAMPLE)
        result = core.ask(guide, "How many beds does the bunkhouse have?")
        assert "fourteen" in result["sources"][0]["text"] and result["supported"]
        reply = core.chat(guide).send("How many beds does the bunkhouse have?")
        assert "fourteen" in reply or "14" in reply
        examples = [("The ferry is late", "travel"), ("I saw a puffin", "birds")]
        labelled = core.classify(["Two puffins flew by", None], examples=examples)
        assert [each["label"] for each in labelled] == ["birds", None]
        assert core.extract(["The price is 32 euros."], "price:integer") == [{"price": 32}]
        (found,) = core.extract(["It is red. The price is 32."], "price:integer", sources=True)
        assert found["price"] == 32 and "The price is 32." in str(found["sources"]["price"])
        examples = [(f"{it} {n}", it) for it in ("ferry", "puffin") for n in range(5)]
        assert core.check_labels(examples) == {"held_back": 2, "accuracy": 1, "confusions": []}
        with pytest.raises(chatcore.ChatcoreError, match="empty"):
            core.ask(guide, " ")
    with pytest.raises(chatcore.ChatcoreError, match="stopped"):
        core.ask(guide, "Why?")


def test_a_wrong_type_or_a_call_after_close_is_named(data_dir, tiny_model):
    for name in ("model", "data_dir", "weights"):
        with pytest.raises(chatcore.ChatcoreError, match=name):
            chatcore.Chatcore(**{"model": tiny_model[0], "data_dir": data_dir, name: 5})
    core = chatcore.Chatcore(tiny_model[0], data_dir=data_dir)
    guide, chat = core.read(tiny.SAMPLE), core.chat()
    calls = [
        (core.read, {"path": tiny.SAMPLE, "password": "a"}),
        (core.ask, {"document": guide, "question": "Why?", "max_tokens": 1}),
        (core.ask_all, {"document": guide, "questions": ["Why?"], "max_tokens": 1}),
        (
            lambda document, **rest: core.chat(document, **rest),
            {"document": guide, "instructions": ""},
        ),
        (chat.send, {"text": "Why?"}),
        (core.classify, {"texts": ["a"], "labels": ["a", "b"], "examples": [], "instructions": ""}),
        (core.extract, {"texts": ["a"], "fields": ["a"], "instructions": "", "max_tokens": 9}),
    ]
    for call, given in calls:
        for name in given:
            for wrong in (object(), b"bytes", *([None] * (name != "password"))):
                with pytest.raises(chatcore.ChatcoreError, match=name):
                    call(**given | {name: wrong})
    for name, wrong in (
        ("document", lambda: core.ask(str(tiny.SAMPLE), "Why?")),
        ("labels", lambda: core.classify(["a"], [1, 2])),
        ("examples", lambda: core.classify(["a"], examples=["ab", "cd"])),
        ("fields", lambda: core.extract(["a"], [1])),
        ("fields", lambda: core.extract(["a"], {"type": int})),
        ("max_tokens", lambda: core.ask(guide, "Why?", max_tokens=float("nan"))),
    ):
        with pytest.raises(chatcore.ChatcoreError, match=name):
            wrong()

    core.close()
    before = (data_dir / "chatcore.db").read_bytes(), sorted(data_dir.rglob("*"))
    for call, given in (*calls, (core.__enter__, {})):
        with pytest.raises(chatcore.ChatcoreError, match="closed"):
            call(**given)
    core.close()
    assert ((data_dir / "chatcore.db").read_bytes(), sorted(data_dir.rglob("*"))) == before


def test_the_same_file_is_cited_by_the_name_that_it_was_read_under(data_dir, tiny_model, tmp_path):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("The code word is heron.")
    with chatcore.Chatcore(tiny_model[0], data_dir=data_dir) as core:
        documents = [core.read(tmp_path / name) for name in ("a.txt", "b.txt")]
        given = [core.ask(each, "Word?", max_tokens=1)["given"][0]["file"] for each in documents]
    assert given == ["a.txt", "b.txt"]


def test_slips_that_would_give_a_result_are_refused(tiny_model, data_dir):
    with Chatcore(tiny_model[0], data_dir=data_dir) as core:
        assert "empty" in core.classify([float("nan")], ["a", "b"])[0]["error"]
        with pytest.raises(ChatcoreError, match="texts must be a list, not dict"):
            core.classify({"key": "text"}, ["a", "b"])
        with pytest.raises(ChatcoreError, match="price:integer"):
            core.extract(["It costs 3."], {"price": "integer"})


def test_a_folder_is_read_as_its_files_and_names_those_left_out(tiny_model, tmp_path):
    (folder := tmp_path / "letters" / "old").mkdir(parents=True)
    for name, text in {
        "a.txt": "Heron.",
        "b.txt": "Puffin.",
        "c.txt": "Heron.",
        "d.pdf": "",
        ".e": "Gull.",
    }.items():
        (folder / name).write_text(text)
    with Chatcore(tiny_model[0], data_dir=tmp_path / "data") as core:
        letters = core.read(folder.parent)
        assert (letters.name, letters.text) == ("letters", "Heron.\n\nPuffin.")
        assert (
            "d.pdf cannot be read" in letters.warning and "old/c.txt is the same" in letters.warning
        )
        assert core.ask(letters, "Puffin?", max_tokens=2)["sources"][0]["file"] == "old/b.txt"
