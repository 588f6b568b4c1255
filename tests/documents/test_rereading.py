"""Documents that 0.1.0 stored are read again, and their old answers keep their sources."""

import json
import random
import sqlite3
from contextlib import closing

import openpyxl
import pytest

from chatcore.chat.export import as_json
from chatcore.documents import worker
from chatcore.documents.document import Document, parse_document
from chatcore.documents.moves import find_moves, move_span
from chatcore.errors import DocumentError
from chatcore.store.files import DATABASE_NAME, document_file
from files import saved
from rooms import answered

OLD_TEXT = (
    "# Sheet\n\nName | Share | Quay\nAnn | 0.5 | North\nBob | 0.125 | South\nCy | 0.25 | East"
)


def workbook():
    sheet = (book := openpyxl.Workbook()).active
    for row in [
        ("Name", "Share", "Quay"),
        ("Ann", 0.5, "North"),
        ("Bob", 0.125, "South"),
        ("Cy", 0.25, "East"),
    ]:
        sheet.append(row)
        sheet.cell(sheet.max_row, 2).number_format = "0.00%"
    return saved(book)


@pytest.fixture
def old(open_chats, data_dir):
    """A data folder with a document and an answer as the migration leaves those of 0.1.0."""
    chats, data = open_chats(), workbook()
    document_id = chats.library.add(Document("shares.xlsx", OLD_TEXT, data))
    answered(chats, chat_id := chats.start_about(document_id), "What is Bob's share?")
    start = OLD_TEXT.index("Bob")
    row = [[document_id, start, OLD_TEXT.index("\n", start)]]
    given = [[document_id, 0, len(OLD_TEXT)]]
    evidence = {
        "mode": "whole",
        "given": given,
        "excerpts": row,
        "sources": row,
        "is_supported": True,
    }
    with closing(sqlite3.connect(data_dir / DATABASE_NAME)) as database, database:
        database.execute("UPDATE document_texts SET structure = NULL")
        database.execute(
            "UPDATE messages SET grounding = ? WHERE role != 'user'", [json.dumps(evidence)]
        )
    return chat_id, document_id, data


def sources(chats, chat_id):
    return [each["text"] for each in as_json(chats, chat_id)["turns"][0]["sources"]]


def test_it_is_read_again_once_and_its_old_source_follows(old, open_chats, monkeypatch):
    chat_id, document_id, _ = old
    chats = open_chats()
    assert sources(chats, chat_id) == ["Bob | 12.50% | South"]
    assert chats.library.get(document_id).tables[0].value(1, 1) == 0.125
    answer = answered(chats, chat_id, "And what of Cy?")
    monkeypatch.setattr(worker, "run", None)
    chats = open_chats()
    assert sources(chats, chat_id) == ["Bob | 12.50% | South"]
    newest = chats.view(chat_id).turns[-1].answer.evidence
    assert chats.library.load_evidence(newest) == answer.evidence


def test_the_same_file_again_is_still_the_same_document(old, open_chats):
    _, document_id, data = old
    assert open_chats().library.add(parse_document("shares.xlsx", data)) == document_id


def test_without_its_file_it_keeps_its_text_and_says_so(old, open_chats, data_dir):
    chat_id, document_id, _ = old
    document_file(data_dir, document_id).unlink()
    chats = open_chats()
    assert sources(chats, chat_id) == ["Bob | 0.125 | South"]
    assert "keeps the text that an earlier release read" in chats.library.get(document_id).warning


def test_a_reader_that_cannot_start_is_tried_again(old, open_chats, monkeypatch):
    chats = open_chats()
    with monkeypatch.context() as patch:
        patch.setattr(worker, "_COMMAND", ["no such program"])
        assert sources(chats, old[0]) == ["Bob | 0.125 | South"]
        with pytest.raises(DocumentError, match="could not run"):
            chats.ask(old[0], "And Cy?")
    assert "12.50%" in chats.library.get(old[1]).text


@pytest.mark.parametrize("shop", ["", " | Food"])
def test_a_row_is_found_though_all_its_figures_are_now_formatted(shop):
    old = [f"2024-01-{day:02}{shop} | {day}000.5" for day in range(1, 30)]
    new = [f"{day:02}/01/2024{shop} | ${day},000.50" for day in range(1, 30)]
    before, after = "\n".join(["Sums", *old]), "\n".join(["Sums", *new])
    moves = find_moves(before, after)
    spans = (move_span(moves, at := before.index(row), at + len(row)) for row in old)
    assert [after[start:end] for start, end in spans] == new


def test_every_sentence_is_found_after_any_of_the_readers_changes():
    for seed in range(200):
        rng = random.Random(seed)
        words = [f"w{n}" for n in range(rng.choice([30, 300]))]
        sentences = [rng.choices(words, k=rng.randint(5, 12)) for _ in range(20)]
        old, new, spans = "", rng.choice(["", "Running header\n\n"]), []
        for sentence in sentences:
            before, after = list(sentence), list(sentence)
            middle = rng.randrange(2, len(sentence) - 1)
            match rng.randrange(5):
                case 0:
                    before.insert(middle, f"\nPage {len(spans)}\n\nRunning header\n")
                case 1:
                    before[middle], after[middle] = "0.125", "12.5%"
                case 2:
                    after = " | ".join(after).split()
            spans.append((len(old), len(old) + len(" ".join(before)) + 1, " ".join(after) + "."))
            old += " ".join(before) + ".\n"
            new += (
                rng.choice(["", "", "# ", f"Scanned line {len(spans)}\n"]) + " ".join(after) + ".\n"
            )
        moves = find_moves(old, new)
        for start, end, wanted in spans:
            assert new[slice(*move_span(moves, start, end))] == wanted, seed
        assert move_span(moves, 0, len(old)) == (0, len(new))


@pytest.mark.parametrize(
    ("old", "quote", "new", "found"),
    [
        (
            "Site Alder Birch Staff 37 112 End",
            "Birch",
            "Site | Staff\nAlder | 37\nBirch | 112\nEnd",
            "Birch",
        ),
        ("A\nBob | 0.5\nCy | 1", "Bob | 0.5", "A\nBob | 50%\nCy | 1", "Bob | 50%"),
        ("Flour is 38 of it.", "38", "Flour is 3/8 of it.", "3/8"),
        (
            '{"source": ["March was wet.\\n", "It rained."]}',
            "March was wet.",
            "March was wet.\nIt rained.",
            "March was wet.",
        ),
    ],
)
def test_words_that_moved_or_changed(old, quote, new, found):
    start = old.index(quote)
    assert new[slice(*move_span(find_moves(old, new), start, start + len(quote)))].strip() == found
