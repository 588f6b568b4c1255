"""Files that hold other files, and those that need another program."""

import json
import struct
import subprocess
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from openpyxl.comments import Comment

from chatcore.documents import limits
from chatcore.documents.document import read_document
from chatcore.documents.readers import libreoffice
from chatcore.documents.readers.detection import extract
from chatcore.errors import DocumentError
from files import compound_file, grids, joined, saved, zipped
from pdfs import Sheet, pdf_of

PDF = pdf_of(Sheet().text(50, 300, "First page."), Sheet().text(50, 300, "Second page."))
TABLE = "<table><tr><th>Boat<th>Seats<tr><td>Tern<td>40</table>"


def mail(subject="Fähre"):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.org", "b@example.org", subject
    return message


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_mail_reads_the_same_however_it_was_sent(encoding, charset, newline):
    (message := mail()).set_content("Grüße vom Kai.", charset=charset, cte=encoding)
    text = joined(bytes(message).replace(b"\n", newline), "renamed.txt").text
    assert text == "From: a@example.org\nTo: b@example.org\nSubject: Fähre\n\nGrüße vom Kai."


def test_a_mail_has_its_richest_body_once_and_its_attachments():
    (inner := mail("Older")).set_content("Forwarded words.")
    (message := mail()).set_content("Boat Seats Tern 40")
    message.add_alternative(f'<img src="cid:logo">{TABLE}', subtype="html")
    message.get_payload(1).add_related(
        b"\x89PNG", "image", "png", cid="<logo>", disposition="inline"
    )
    message.add_attachment(PDF, "application", "pdf", filename="Übersicht.pdf")
    message.add_attachment(b"\x1f\x8b", "application", "gzip", filename="logs.gz")
    message.add_attachment(inner)
    text, places, _, _ = joined(data := bytes(message))
    assert text.count("Tern") == 1 and "Subject: Older\n\nForwarded words." in text
    assert grids(data) == [[["Boat", "Seats"], ["Tern", "40"]]]
    assert (text.index("Second page."), "Übersicht.pdf, page 2", 0) in places
    assert extract("a", data, "").warning.startswith("logs.gz is left out: it is an archive other")


def test_a_mail_whose_html_is_a_picture_gives_its_plain_body():
    (message := mail()).set_content("Half price today.")
    message.add_alternative('<img src="offer.png">', subtype="html")
    assert joined(bytes(message)).text.endswith("Half price today.")


def test_a_memo_that_begins_like_a_mail_stays_as_written():
    memo = "To: All crew\nFrom: The office\nRoom: 4\n\nMeet at six."
    assert joined(memo.encode(), "memo.txt").text == memo


def test_a_saved_page_gives_its_text_alone():
    page = EmailMessage()
    page["From"], page["Subject"] = "<Saved by Blink>", "Fares"
    page.set_content('<p class="a">A day costs £6.', subtype="html", cte="quoted-printable")
    page.add_related("p { color: red }", subtype="css", disposition="inline")
    assert joined(bytes(page)).text == "A day costs £6."


def outlook(header_size, values, **children):
    """A storage with these properties, by id."""
    table, streams = bytes(header_size), {}
    for key, value in values.items():
        if isinstance(value, int):
            table += struct.pack("<HHIQ", 0x0003, key, 0, value)
            continue
        kind, data = (
            (0x0102, value) if isinstance(value, bytes) else (0x001F, value.encode("utf-16-le"))
        )
        table += struct.pack("<HHIQ", kind, key, 0, len(data))
        streams[f"__substg1.0_{key:04X}{kind:04X}"] = data
    return {"__properties_version1.0": table, **streams, **children}


def test_an_outlook_message_with_a_file_and_a_message_attached():
    inner = outlook(24, {0x0037: "Older", 0x1000: "Forwarded words."})
    children = {
        "__recip_version1.0_#00000000": outlook(
            8, {0x3001: "Office", 0x39FE: "b@example.org", 0x0C15: 2}
        ),
        "__attach_version1.0_#00000000": outlook(
            8, {0x3707: "fees.csv", 0x3701: b"Name,Fee\nAnn,5"}
        ),
        "__attach_version1.0_#00000001": outlook(
            8, {0x3001: "Older"}, **{"__substg1.0_3701000D": inner}
        ),
    }
    values = {
        0x0037: "Fähre",
        0x0C1F: "a@example.org",
        0x1000: "Plain",
        0x1013: TABLE.encode(),
        0x3FDE: 65001,
    }
    text = joined(data := compound_file(outlook(32, values, **children))).text
    assert text.startswith(
        "From: <a@example.org>\nCc: Office <b@example.org>\nSubject: Fähre\n\nBoat"
    )
    assert "# Attachment: Older\n\nSubject: Older\n\nForwarded words." in text
    assert [grid[1] for grid in grids(data)] == [["Tern", "40"], ["Ann", "5"]]


def test_a_zip_gives_each_document_under_its_name_and_names_the_rest():
    files = {
        "a/10.txt": "Ten",
        "a/2.pdf": PDF,
        "a/inner.zip": zipped({"deep.md": "Deep"}),
        "a/bad.docx": b"PK\x03\x04",
        "__MACOSX/a/._2.pdf": b"\0\5",
        "a/.DS_Store": b"\0",
    }
    text, places, _, _ = joined(zipped(files))
    assert text.split("\n\n") == [
        *("# a/2.pdf", "First page.", "Second page.", "# a/10.txt", "Ten"),
        *("# a/inner.zip", "# deep.md", "Deep"),
    ]
    assert [label for _, label, _ in places][1:3] == ["2.pdf, page 1", "2.pdf, page 2"]
    assert extract("a", zipped(files), "").warning.startswith(
        "a/bad.docx is left out: it is damaged"
    )


def test_archives_inside_archives_share_the_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BUNDLED_FILES", 8)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10_000)
    three = zipped(dict.fromkeys("abc", "Word"))
    assert joined(zipped({"1": three, "2": three})).text.count("Word") == 6
    with pytest.raises(DocumentError, match="more than the limit of 8 files"):
        joined(zipped({"1": three, "2": three, "3": "Word"}))
    with pytest.raises(DocumentError, match="larger than the limit of 10 kB"):
        joined(zipped(dict.fromkeys("ab", zipped({"c": "Word " * 1500}))))
    nested = b"Word"
    for _ in range(limits.MAX_BUNDLE_DEPTH):
        nested = zipped({"a": nested})
    assert joined(nested).text.endswith("Word")
    with pytest.raises(DocumentError, match="nested deeper than the limit of 5"):
        joined(zipped({"a": nested}))


def test_a_notebook_gives_its_cells_and_what_they_printed():
    outputs = [
        {"output_type": "stream", "text": ["12\n"]},
        {"data": {"image/png": "iVBOR", "text/plain": ["<Figure>"]}},
        {"data": {"text/html": [TABLE], "text/plain": ["Tern 40"]}},
        {"ename": "KeyError", "evalue": "'x'", "traceback": ["long"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Boats\n", "Counted in May."]},
        {"cell_type": "code", "source": "print(n)", "outputs": outputs},
    ]
    text, places, _, _ = joined(json.dumps({"cells": cells, "nbformat": 4}).encode())
    assert text.split("\n\n") == [
        *("# Boats\nCounted in May.", "print(n)", "Output: 12"),
        *("Boat | Seats\nTern | 40", "Error: KeyError: 'x'"),
    ]
    assert [label for _, label, _ in places] == ["cell 1", "cell 2"]


def test_rtf_keeps_notes_powers_and_bars_and_drops_what_was_deleted():
    source = (
        r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}A \'a35 fee{\*\footnote\pard In cash.} "
        r"{\deleted was }\deleted then \deleted0 is 10{\super 4} a|b \u8364?\par Next}"
    )
    assert joined(source.encode()).text == "A £5 fee is 10^4 a|b €\n\nFootnote: In cash.\n\nNext"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            compound_file({"WordDocument": bytes(99)}),
            r"old Word file \(.doc\), which needs LibreOffice",
        ),
        (compound_file({"PowerPoint Document": b"x"}), "old PowerPoint file .* needs LibreOffice"),
        (compound_file({"WordDocument": bytes(11) + b"\1"}), "encrypted"),
        (compound_file({"EncryptedPackage": b"x"}), "encrypted"),
        (compound_file({"VisioDocument": b"x", "Pool": {"Workbook": b"x"}}), "none of Word, Excel"),
        (zipped({"Index/Document.iwa": "x", "preview.txt": "x"}), "Pages, Numbers or Keynote"),
        (
            zipped({"a.mp3": b"ID3\x03"}),
            "ZIP archive with no document. a.mp3 is left out: it is sound",
        ),
        (
            b"From: a@example.org\nContent-Type: application/pkcs7-mime\n\nMIAG",
            "sealed with S/MIME",
        ),
    ],
    ids=range(8),
)
def test_a_refusal_names_the_true_cause(monkeypatch, data, cause):
    monkeypatch.setattr(libreoffice, "find_program", lambda: None)
    with pytest.raises(DocumentError, match=cause):
        joined(data)


@pytest.mark.slow
@pytest.mark.skipif(not libreoffice.find_program(), reason="LibreOffice is not installed")
def test_old_office_files_read_as_new_ones_do(tmp_path):
    table = (document := docx.Document()).add_table(2, 2)
    for cell, text in zip(table._cells, ["Boat", "Seats", "Tern", "40"], strict=True):
        cell.text = text
    document.add_paragraph()  # Word ends every document with one.
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Crossings"
    sheet = (book := openpyxl.Workbook()).active
    for row in (["Depot", "Share"], ["North", 0.125], [None, "=1/0"]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    sheet["B2"].number_format, sheet["B2"].comment = "0.0%", Comment("Low", "")
    shown = "# Sheet\n\nDepot | Share\nNorth | 12.5%\nNorth | #DIV/0!\n\nComment on B2 (North, 12.5%): Low"
    for made, suffix, text in [
        (document, "doc", "Boat | Seats\nTern | 40"),
        (deck, "ppt", "Crossings"),
        (book, "xls", shown),
    ]:
        (source := tmp_path / f"a.{suffix}x").write_bytes(saved(made))
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = [
            libreoffice.find_program(),
            profile,
            "--headless",
            "--convert-to",
            suffix,
            source,
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert read_document(tmp_path / f"a.{suffix}").text == text
