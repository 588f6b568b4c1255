import random

import pytest

from chatcore.documents import document as documents
from chatcore.documents.document import read_document
from chatcore.errors import DocumentError
from pdfs import write_pdf

FRENCH = "Le cœur de l'été : « déjà vu », à 5 € près.\n\n    indented"
RUSSIAN = "Паром отходит от пристани рано утром и возвращается вечером в тот же день."
JAPANESE = "フェリーは朝早く港を出て、その日の夕方に戻ります。島には水がありません。"
CHINESE = "渡轮一大早离开港口，当天傍晚返回。岛上没有泉水，所以我们需要收集雨水。"
POLISH = "Prom odpływa z przystani wcześnie rano i wraca wieczorem. Na wyspie nie ma źródła, więc oszczędzaj wodę."


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (FRENCH, name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")
        ),
        ("Mostly plain text, with one café.", "cp1252"),
        ("A long and mostly plain report. " * 20 + "It was written by Søren.", "cp1252"),
        ("Damage that was there before: \ufffd", "utf-8"),
        (RUSSIAN, "cp1251"),
        (POLISH, "cp1250"),
        (JAPANESE, "shift_jis"),
        (CHINESE, "gb18030"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_is_the_same_however_it_was_saved(tmp_path, text, encoding, newline):
    path = tmp_path / "notes.pdf"
    path.write_bytes(f"{text}\n".replace("\n", newline).encode(encoding))
    assert read_document(path).text == text


def test_a_pdf_is_known_by_content_and_its_blank_page_is_named(tmp_path):
    document = read_document(write_pdf(tmp_path / "REPORT.TXT", ["One\nTwo", "", "Three"]))
    assert document.text == "One\nTwo\n\nThree"
    assert "page 2" in document.warning


def test_text_that_mentions_a_pdf_header_is_text(tmp_path):
    (path := tmp_path / "notes.md").write_text("A PDF begins with %PDF-1.7.")
    assert read_document(path).text == "A PDF begins with %PDF-1.7."


def test_nul_colours_and_lone_surrogates_are_repaired(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "read_pages", lambda data: ["\x1b[1;32ma\x1b[0m\0b\ud800c"])
    assert read_document(write_pdf(tmp_path / "a.pdf", ["x"])).text == "ab\ufffdc"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (b"%PDF-1.4 and nothing else", "damaged"),
        (b"PK\x03\x04....", "Office"),
        (b"\x89PNG\r\n", "image"),
        (random.Random(0).randbytes(5000), "not text"),
        (b"x" * 10_001, "larger than the limit of 10 kB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 10_000)
    (path := tmp_path / "notes.txt").write_bytes(data)
    with pytest.raises(DocumentError, match=f"notes.txt cannot be read.*{cause}"):
        read_document(path)


def test_a_scan_a_folder_and_a_missing_file(tmp_path):
    for path, cause in [
        (write_pdf(tmp_path / "scan.pdf", [""]), "scanned"),
        (tmp_path, "directory"),
        (tmp_path / "gone.txt", "No such file"),
    ]:
        with pytest.raises(DocumentError, match=cause):
            read_document(path)


def test_a_hyphen_at_a_lines_end_stays_only_where_it_belongs(tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", ["A long-form sum-\nmary is long-\nform and QA-\nbased."])
    assert read_document(pdf).text == "A long-form summary is long-form and QA-based."


def test_a_filled_form_has_its_values(tmp_path):
    (path := tmp_path / "form.pdf").write_text(
        "%PDF-1.7\n"
        "1 0 obj <</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]>>>> endobj\n"
        "2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n"
        "3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Annots[4 0 R]>> endobj\n"
        "4 0 obj <</Type/Annot/Subtype/Widget/FT/Tx/T(bird)/V(Heron)/DA(/Helv 9 Tf)/Rect[9 9 99 29]>> endobj\n"
        "trailer <</Root 1 0 R>>\n"
    )
    assert read_document(path).text == "Heron"
