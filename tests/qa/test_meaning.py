"""Search, judging and the check, with the real encoders."""

import contextlib
import threading

import numpy as np
import pytest
from transformers import AutoModel, AutoTokenizer

import tiny
from chatcore import Chatcore
from chatcore.documents.document import Document, read_document
from chatcore.llm.llm import GenerationOptions
from chatcore.model import encoder_files
from chatcore.model.encoders import EncoderModel
from chatcore.qa.claims import claims_of, is_polar
from chatcore.qa.joining import FileAnswer, headline
from chatcore.qa.plan import plan_answer
from chatcore.qa.steps import Steps
from chatcore.qa.support import check_answer
from chatcore.qa.yes_or_no import settle_for_file
from chatcore.store.files import vectors_file
from rooms import add
from waiting import wait_until

YES_OR_NO = {
    "Are dogs allowed?": False,
    "Are drones allowed?": False,
    "Are dogs forbidden?": True,
    "Are towels provided?": False,
    "Are blankets provided?": True,
    "Does the island have a spring?": False,
    "Can the sample freezer be unplugged?": False,
    "Are showers limited?": True,
    "Should I use a red torch at night?": True,
    "Has there been a break in the count?": False,
    "Should I boil tap water?": True,
    "Does the ferry sail when the wind is stronger than force 6?": False,
}


@pytest.fixture(scope="module")
def guide(real_chats):
    library = real_chats.library
    (corpus := library.corpus([library.add(read_document(tiny.SAMPLE))])).wait_for_vectors()
    return corpus


def planned(llm, corpus, question):
    return plan_answer(question, [], corpus, llm.prompter, encoders=llm.encoders)


def checked(llm, corpus, question, answer):
    plan = planned(llm, corpus, question)
    return check_answer(corpus.index, plan.query, plan.evidence.excerpts, answer, llm.encoders)


def test_among_several_files_a_passage_is_ranked_as_part_of_its_own(real_chats):
    texts = {
        "plumber.txt": "Pipes Ltd\n3 May 2024\n\nWe will come on 9 June.",
        "bank.txt": "The Bank\n4 May 2024\n\nYour card is due on 2 July.",
        "vet.txt": "The Surgery\n5 May 2024\n\nThe visit is on 7 August.",
    }
    corpus = real_chats.library.corpus([add(real_chats, *each) for each in texts.items()])
    corpus.wait_for_vectors()
    best, *_ = planned(real_chats.llm, corpus, "When is the plumber's visit due?").evidence.excerpts
    assert corpus.documents[best.document_id].name == "plumber.txt"


def test_the_embedder_gives_what_transformers_own_tokenizer_and_table_give(real_llm):
    texts, folder = ["Grüße, 12 herons ☃ 渡轮!", "a"], encoder_files.folder_of("embedder")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    for text, vector in zip(texts, real_llm.encoders.embed(texts), strict=True):
        mean = model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).detach().numpy()
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-4)


@pytest.mark.parametrize(
    ("question", "word"),
    [
        ("May I bring my puppy?", "Dogs"),
        ("How heavy may my suitcase be?", "23 kilograms"),
        ("Wann gibt es Abendessen?", "Dinner"),
        ("¿De dónde viene la electricidad?", "solar"),
        ("宿舍有多少张床？", "fourteen"),
    ],
)
def test_a_passage_is_found_in_other_words_and_languages(real_llm, guide, question, word):
    assert word in " ".join(
        map(guide.index.text, planned(real_llm, guide, question).evidence.excerpts)
    )


@pytest.mark.parametrize(
    ("request_", "kind"),
    [
        ("Di cosa parla questo documento?", "summary"),
        ("Pose-moi des questions sur ce texte", "gather"),
        ("Traduis le document en anglais", "transform"),
        ("Muchas gracias", "courtesy"),
        ("Quand part le ferry ?", "question"),
    ],
)
def test_a_request_is_judged_in_other_languages(real_llm, guide, request_, kind):
    assert planned(real_llm, guide, request_).kind == kind


@pytest.mark.parametrize(("question", "truth"), YES_OR_NO.items())
def test_of_yes_and_no_only_the_right_one_is_supported(real_llm, guide, question, truth):
    marks = [checked(real_llm, guide, question, each).is_supported for each in ("Yes.", "No.")]
    assert marks == [truth, not truth]


@pytest.mark.parametrize(
    ("question", "opening"),
    [
        *((question, "Yes," if truth else "No,") for question, truth in YES_OR_NO.items()),
        ("Are pillows provided?", ""),
        ("Does the ferry carry cars?", ""),
        ("Are blankets or towels provided?", ""),
        ("Can you tell me whether dogs are allowed?", ""),
    ],
)
def test_a_yes_or_no_is_settled_only_where_the_text_tells(real_llm, guide, question, opening):
    assert planned(real_llm, guide, question).opening == opening


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Was kostet eine Nacht?", False),
        ("Was ist in der Miete enthalten?", False),
        ("Will der Vermieter eine Kaution?", False),
        ("Is het ontbijt inbegrepen?", False),
        ("Do que trata o contrato?", False),
        ("¿Has leído el contrato?", False),
        ("Was rent paid?", True),
        ("Was smoking allowed in 1990?", True),
        ("Will the man die?", True),
        ("Is Jan van Dijk the tenant?", True),
    ],
)
def test_another_languages_first_word_is_not_taken_for_an_english_verb(question, expected):
    assert is_polar(question) == expected


def test_the_model_goes_on_from_the_settled_word(real_chats, guide):
    answer = real_chats.library.ask(
        list(guide.documents), "Are dogs allowed?", GenerationOptions(3)
    )
    assert answer.wait(120) and answer.text.startswith("No, ")
    assert real_chats.llm.tokenizer.decode(answer.tokens) == answer.text


@pytest.mark.parametrize(
    ("question", "answer", "is_supported"),
    [
        ("Are dogs allowed?", "Dogs are allowed all year.", False),
        (
            "Are dogs allowed?",
            "Sure! According to the document, dogs are not allowed. Hope this helps!",
            True,
        ),
        ("What is provided?", "Towels are provided, but blankets are not.", False),
        ("How much does the tank hold?", "It holds 40000 litres.", True),
        ("How much does the tank hold?", "It holds 4,000 litres.", False),
        ("How many beds are there?", "There are 14 beds.", True),
        ("How many beds are there?", "The bunkhouse has 48 beds.", False),
        ("How many beds are there?", "The bunkhouse has twelve beds.", False),
        ("Does a night cost 50 euros?", "Yes.", False),
        ("How much does the tank hold?", "It holds 40 million litres.", False),
        (
            "How much does the tank hold?",
            "It holds 40,000 litres, but its age is not specified.",
            True,
        ),
        ("What do students pay?", "18 euros.", True),
        ("What do students pay?", "32 euros.", False),
        ("Who is the warden's dentist?", "Volunteers count the colony every morning.", False),
        ("Wie viele Betten gibt es?", "Das Haus hat vierzehn Betten in vier Zimmern.", True),
    ],
)
def test_an_answer_is_checked_by_meaning(real_llm, guide, question, answer, is_supported):
    assert checked(real_llm, guide, question, answer).is_supported == is_supported


def test_each_sentence_cites_its_own_source_and_a_refusal_shows_the_nearest(real_llm, guide):
    first, second = "A night costs 32 euros.", " Dinner is served at 18:30."
    support = checked(real_llm, guide, "What does a night cost?", first + second)
    cited = [(end, guide.index.text(support.sources[n])[:7]) for end, n in support.citations]
    assert cited == [(len(first), "A night"), (len(first + second), "Dinner ")]
    support = checked(real_llm, guide, "Who cooks dinner?", "The document does not say who cooks.")
    assert support.is_declined and not support.is_supported
    assert "Dinner" in guide.index.text(support.sources[0])


def test_vectors_are_made_once_mended_if_damaged_and_erased_with_their_document(
    open_chats, data_dir, monkeypatch
):
    def run(self, batch):
        lengths.extend(len(each.ids) for each in batch)
        return original(self, batch)

    def num_embedded():
        lengths.clear()
        chats = open_chats(encoders=True)
        chats.library.corpus([ids[0]]).wait_for_vectors()
        assert chats.library.indexes(ids)[0].index.vectors
        chats.app.close()
        return sum(length > 40 for length in lengths)

    lengths, original = [], EncoderModel.run
    monkeypatch.setattr(EncoderModel, "run", run)
    ids = [add(open_chats(), text="heron " * 45)]
    assert [num_embedded(), num_embedded()] == [1, 0]
    path = vectors_file(data_dir, ids[0])
    path.write_bytes(path.read_bytes()[:-1])
    assert num_embedded() == 1
    (chats := open_chats()).library.delete(ids[0])
    chats.app.store.documents().write_vectors(ids[0], b"", b"late")
    assert not list(path.parent.iterdir())


def test_a_stream_gets_a_step_between_any_two_turns_of_the_encoders(open_chats, monkeypatch):
    llm, events = open_chats(encoders=True).llm, []
    llm.encoders.embed(["loaded"])
    engine, has_begun = llm.engine._engine, threading.Event()
    for owner, name, mark in ((engine.runner, "run", "s"), (engine._encoders, "_run", "e")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda it, f=original, m=mark: events.append(m) or f(it))
    generation = llm.generate([5, 6, 7], GenerationOptions(900, ignore_eos=True))
    generation.on_change = lambda: generation.tokens and (has_begun.wait(60) or True)
    wait_until(lambda: generation.tokens)
    embedding = threading.Thread(target=llm.encoders.embed, args=[["heron " * 50] * 12])
    embedding.start()
    wait_until(lambda: not engine._commands.empty())
    has_begun.set()
    embedding.join()
    generation.cancel()
    assert events.count("e") >= 3 and "ee" not in "".join(events)


@pytest.mark.parametrize(
    ("join", "cells", "expected"),
    [
        ("yes", ["Yes", "no", "not stated"], "**1 of 3 files**: 0."),
        (
            "highest",
            ["£950 a month", "£1,200", "not stated"],
            "**1**: £1,200, the highest of the 2",
        ),
        ("lowest", ["3 May 2025", "2024-12-01", "June 1, 2026"], "**1**: 2024-12-01, the earliest"),
        ("highest", ["$900 from March 2025", "$1,200 from May 2024"], "**1**"),
        ("highest", ["950 EUR", "1.200 EUR"], "**1**"),
        ("lowest", ["3 degrees", "-5 degrees"], "**1**"),
        ("highest", ["6 months", "2 years"], "Stated in 2 of 2 files. Their units differ"),
        ("sum", ["$1.5 million", "250", "not stated"], "**$1,500,250** is the sum of the 2"),
        ("sum", ["£1,200.10", "202.50 GBP"], "**£1,402.60** is the sum"),
        ("sum", ["950.10 EUR", "EUR 50"], "**€1,000.10** is the sum"),
        ("sum", ["CHF 900.10", "50 CHF"], "**CHF 950.10** is the sum"),
        ("sum", ["C$5", "C$7.50"], "**C$12.50** is the sum"),
        ("sum", ["US$5", "$-7", "4 USD"], "**$2** is the sum"),
        ("sum", ["CHF 900", "€100"], "Stated in 2 of 2 files. Their units differ"),
        ("sum", ["C$5", "$7"], "Stated in 2 of 2 files. Their units differ"),
        ("highest", ["9000 SEK", "950 euros"], "Stated in 2 of 2 files. Their units differ"),
        ("sum", ["3 krakens", "4"], "**7** is the sum"),
        ("sum", ["12 pounds", "15 pounds"], "**27** is the sum"),
        ("sum", ["3 offices in Europe", "4"], "**7** is the sum"),
        ("sum", ["2 months' rent (£1,800)", "3 months"], "**5** is the sum"),
        ("mean", ["2 days", "3 days"], "**2.5** is the mean"),
    ],
)
def test_the_files_answers_are_joined_by_our_own_code(join, cells, expected):
    answers = [FileAnswer(str(n), cell, True) for n, cell in enumerate(cells)]
    assert headline(join, answers).startswith(expected)


def test_each_file_of_a_folder_gets_a_row(real_chats):
    library, rents = real_chats.library, {"a|b.txt": 900, "c.txt": 750}
    ids = [library.add(Document(name, f"The rent is {it} euros.")) for name, it in rents.items()]
    answer = library.ask(ids, "List the rent in each", GenerationOptions(50))
    assert answer.wait(120) and not answer.error
    assert [line.split(" | ")[0] for line in answer.text.split("\n")[-2:]] == [
        r"| a\|b.txt",
        "| c.txt",
    ]


def test_each_files_yes_or_no_is_settled_by_its_own_sentence(real_chats, monkeypatch):
    rules = {
        "Cats and dogs are welcome.": "yes",
        "Barbecues are allowed on the terrace.": None,
        "No animals may be kept in the flat.": "no",
        "The tenant may keep one small pet.": "yes",
        "Pets are not permitted.": "no",
    }
    library, split = real_chats.library, {"ask": "Are pets allowed?", "join": "list"}
    texts = (f"The rent is 900 euros a month. {rule} The lease ends in June." for rule in rules)
    ids = [library.add(Document(f"{number}.txt", text)) for number, text in enumerate(texts)]
    monkeypatch.setattr(Steps, "choose", lambda *_: split)
    answer = library.ask(ids, "Which of these allow pets?", GenerationOptions(50))
    assert answer.wait(120) and " of 5 files**: 0.txt, " in answer.text
    cited = {it.passage.document_id: it.text for it in library.cite(answer.evidence.sources)}
    for key, row, (rule, word) in zip(
        ids, answer.text.split("\n")[-5:], rules.items(), strict=True
    ):
        assert not word or (row.endswith(f"| {word} |") and cited[key] == rule)
    assert len(answer.preparations) == 1  # The chat model is asked only about the silent file.
    index = library.corpus(ids[:1]).index
    assert not settle_for_file(
        index, "Is the rent 800 euros?", index.passages, library.llm.encoders
    )


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_default_model_answers_yes_or_no_rightly(tmp_path, monkeypatch):
    monkeypatch.delenv("CHATCORE_ENCODERS")
    model = "ibm-granite/granite-3.3-2b-instruct"
    with contextlib.closing(Chatcore(model, data_dir=tmp_path, weights="bfloat16")) as core:
        results = core.ask_all(core.read(tiny.SAMPLE), list(YES_OR_NO), max_tokens=16)
    words = [each["answer"].split(",")[0] for each in results]
    assert words == ["Yes" if truth else "No" for truth in YES_OR_NO.values()]
    assert results[0]["supported"]


@pytest.mark.parametrize("other", ["a", "b"])
def test_an_unconfirmed_yes_is_named_but_not_counted(other):
    cells = [("a", "yes", True), (other, "Yes, in June", False), ("c", "no", False)]
    told = f"**1 of 3 files** confirmed: a. Unconfirmed: {other}."
    assert headline("yes", [FileAnswer(*each) for each in cells]) == told


@pytest.mark.parametrize(
    ("answer", "declines"),
    [
        ("The summary does not say who cooks.", True),
        ("The letter does not give a date.", True),
        ("The bank does not provide information on its customers.", False),
        ("Smoking is not permitted in the letter room.", False),
        ("The hostel does not provide towels.", False),
    ],
)
def test_a_text_is_silent_by_whatever_name_the_model_calls_it(answer, declines):
    assert claims_of(answer, "Who cooks?")[0].declines == declines
