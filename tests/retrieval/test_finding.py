"""Passages, search, sources, sections and places."""

import random
from itertools import pairwise

import bm25s
import numpy as np
import pytest

import tiny
from chatcore.documents.document import Document, Place
from chatcore.documents.places import describe, find_mentions, part_around
from chatcore.qa.judge import asks_for_summary
from chatcore.qa.support import check_answer
from chatcore.retrieval.passages import MAX_PASSAGE_CHARACTERS, split_passages, unwrap
from chatcore.retrieval.query import make_query
from chatcore.retrieval.search import DocumentIndex, Index
from chatcore.retrieval.sections import cut_sections
from chatcore.retrieval.terms import terms_of

TEXT = (
    "The lighthouse was built by Ada Marsh. She came from Leeds.\n\n"
    "A storm wrecked the pier in 1921. Gulls nest on the cliffs.\n\n"
    "The bunkhouse has fourteen beds. The lamp was first lit in 1887.\n\n"
    "Dogs are not allowed on the island. Tea is served at four."
)


@pytest.mark.parametrize(
    "passages",
    [
        ["Dr. J. Smith met the U.S. Navy (e.g. in 1.5 days).[2] ", "Then he left!"],
        ["A Heading\n", "This line of a paper is wrapped by the\nPage it is on.\n", "So it ends."],
        ["Quay | 5\n", "pier | 7\n", "1. First\n", "- second"],
        ["渡轮七点出发。", "岛上没有水！", "好"],
    ],
)
def test_passages_are_sentences_rows_and_headings(passages):
    text = "".join(passages)
    assert [text[start:end] for start, end in split_passages(text)] == [
        each.strip() for each in passages
    ]


@pytest.mark.parametrize("seed", range(20))
def test_passages_sections_and_parts_leave_nothing_out(seed):
    rng = random.Random(seed)
    pieces = ["word ", "End. ", "\n", "\n\n", "漢", "。", "x" * 700, " | "]
    text = "a" + "".join(rng.choices(pieces, k=400)) + "z"
    spans = list(split_passages(text))
    assert "".join("".join(text[start:end].split()) for start, end in spans) == "".join(
        text.split()
    )
    assert max(end - start for start, end in spans) <= MAX_PASSAGE_CHARACTERS

    places = tuple(Place(at, "heading") for at in sorted(rng.sample(range(len(text)), 9)))
    document, limit = Document("a", text, places=places), rng.choice([40, 3000])
    sections = cut_sections(
        document, lambda texts: [len(each.encode()) for each in texts], limit, limit
    )
    assert "".join(text[start:end] for start, end, _ in sections) == text
    assert max(count for _, _, count in sections) <= limit

    ends = [0]
    while ends[-1] < len(text):
        start, end = part_around(document, ends[-1], ends[-1])
        assert start == ends[-1] < end
        ends.append(end)


def test_sections_end_with_pages():
    pages = [f"Page {number}. " + "Some words. " * 20 + "\n\n" for number in range(10, 40)]
    places = tuple(Place(len(pages[0]) * n, f"page {n + 1}", n + 1) for n in range(30))
    document = Document("a", "".join(pages), places=places)
    sections = cut_sections(document, lambda texts: list(map(len, texts)), 2000, 1100)
    assert [describe(document, start, end) for start, end, _ in sections[:2]] == [
        "pages 1-4",
        "pages 5-8",
    ]
    assert all(before[1] == after[0] for before, after in pairwise(sections))
    assert describe(Document("a", "a\nb\nc"), 2, 5) == "lines 2-3"


def index_of(*texts):
    return Index(
        DocumentIndex(key, Document("", text)) for key, text in zip("abc", texts, strict=False)
    )


def test_documents_that_were_indexed_apart_score_as_one_index_of_all_would():
    index = index_of(TEXT, "... !", tiny.SAMPLE.read_text())
    terms = [terms_of(index.text(passage)) or [""] for passage in index.passages]
    oracle = bm25s.BM25(k1=0.6, b=0.4)
    oracle.index(terms, show_progress=False)
    for term in {term for each in terms for term in each} - {""}:
        np.testing.assert_allclose(index._scores(term), oracle.get_scores([term]), rtol=1e-5)


def best(text, question, previous=""):
    index = index_of(text)
    return [index.text(hit) for hit in index.search(make_query(question, previous).weights, 2)]


@pytest.mark.parametrize(
    ("text", "question", "found"),
    [
        (TEXT, "Is a dog allowed?", "Dogs"),
        (TEXT, "Who wrecks piers?", "storm"),
        ("岛上没有泉水。渡轮早上七点离开港口。宿舍有十四张床。", "渡轮几点出发？", "七点"),
        ("島には水がありません。フェリーは七時に出ます。", "フェリーは何時ですか", "七時"),
        ("บนเกาะไม่มีน้ำ\n\nเรือข้ามฟากออกเจ็ดโมง", "เรือออกกี่โมง", "เจ็ด"),
        ("На острове нет воды. Паромы отходят в семь.", "Когда отходит паром?", "семь"),
        ("Il pleut. Le café ouvre à sept heures.", "CAFE", "sept"),
    ],
)
def test_search_in_any_script(text, question, found):
    assert found in best(text, question)[0]


def test_a_follow_up_leans_on_the_turn_before_and_a_new_subject_does_not():
    previous = "What wrecked the pier? A storm."
    assert best(TEXT, "And when was that?") == []
    assert "1921" in best(TEXT, "And when was that?", previous)[0]
    assert "Tea" in best(TEXT, "And tea?", previous)[0]
    assert not make_query("Are dogs allowed on the island?", previous).follows_up


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        *(
            (text, True)
            for text in ("Summarize it in 3 lines", "What is this paper about?", "tl;dr", "请总结")
        ),
        *(
            (text, False)
            for text in (
                "Summarise what Ada built",
                "What is the summary judgment?",
                "Key points about dogs?",
            )
        ),
    ],
)
def test_requests_about_the_whole(question, expected):
    assert asks_for_summary(question) == expected


@pytest.mark.parametrize(
    ("question", "answer", "is_supported", "first_source", "false_quotes"),
    [
        ("Who built the lighthouse?", "Ada Marsh built it.", True, "Ada Marsh", []),
        ("Are dogs allowed?", "No.", True, "Dogs", []),
        ("Who built the lighthouse?", "Napoleon Bonaparte.", False, "Ada Marsh", []),
        ("When was the lamp first lit?", "It was first lit in 1790.", False, "1887", []),
        ("Who won the football cup?", "Ada Marsh.", False, None, []),
        ("Are dogs allowed?", "Yes, dogs are allowed.", False, "Dogs", []),
        ("When was the lamp first lit?", "It was first lit in 188.", False, "1887", []),
        ("Is tea served?", 'Yes: "tea is  served at four".', True, "Tea", []),
        (
            "Is tea served?",
            'At four: "Tea is served with cake".',
            True,
            "Tea",
            ["Tea is served with cake"],
        ),
    ],
)
def test_an_answer_is_checked_against_the_text(
    question, answer, is_supported, first_source, false_quotes
):
    index, query = index_of(TEXT), make_query(question)
    support = check_answer(index, query, index.search(query.weights, 3), answer)
    assert (support.is_supported, support.false_quotes) == (is_supported, tuple(false_quotes))
    assert first_source in index.text(support.sources[0]) if first_source else not support.sources


def test_a_summary_may_have_a_length_or_a_focus_but_a_clause_is_no_whole():
    wholes = [
        "Summarise this in about three sentences",
        "Summarize the report on rain",
        "Give me a summary, focusing on costs",
    ]
    parts = [
        "Summarise the termination clause",
        "Who must write a summary after each meeting?",
        "摘要的作者是谁？",
    ]
    assert [asks_for_summary(text) for text in wholes + parts] == [True] * 3 + [False] * 3


def test_mentions_ignore_case_and_line_breaks_and_take_signs_as_typed():
    assert find_mentions("C++ (new)\nc++\n(new) cxx", "c++ (new)") == ([(0, 9), (10, 19)], 2)
    assert index_of("... !").search({"x": 1}, 3) == []
    assert len(index_of(tiny.SAMPLE.read_text()).passages) > 20


@pytest.mark.parametrize(
    ("question", "word"),
    [("When does the ferry leave?", "07:40"), ("How many ferries leave?", "two")],
)
def test_a_passage_with_the_kind_of_thing_asked_for_is_preferred(question, word):
    index = index_of(
        "The ferry leaves. The ferry leaves Port Marrow at 07:40. Only two of the ferries leave."
    )
    query = make_query(question)
    assert word in index.text(index.search(query.weights, 3, query.answer_form)[0])


def test_the_first_source_is_about_the_question_not_a_word_said_in_passing():
    index, query = index_of(tiny.SAMPLE.read_text()), make_query("Are dogs allowed?")
    excerpts = index.search(query.weights, 3)
    support = check_answer(index, query, excerpts, "No, dogs are not allowed on the island.")
    assert len(support.sources) > 1 and index.text(support.sources[0]).startswith("Dogs and drones")


def test_only_prose_is_unwrapped_for_the_pane():
    full = "The keeper climbed the stairs each evening and lit the lamp before"
    assert unwrap(f"{full}\nthe sun had set.\n\nNext") == f"{full} the sun had set.\n\nNext"
    for kept in (
        f"{full}\n- an item",
        f"# {full}\ntext",
        f"{full} | b\nc | d",
        f"    {full}\nx",
        "A verse\nand more",
    ):
        assert unwrap(kept) == kept


def test_a_word_counts_from_nearby_only_within_its_document():
    index = index_of("Gulls nest here. The ferry is late.", "Tea is served. Ferry tea is cold.")
    spread = index._with_nearby(index._scores("late"))
    assert spread[0] > 0 and not spread[2:].any()
