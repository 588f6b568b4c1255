import io
import json
import random
import subprocess
import sys

import openpyxl
import psutil
import pypdfium2
import pytest
from PIL import Image, ImageChops

from chatcore.documents import limits, worker
from chatcore.documents.document import read_document, render_page
from chatcore.documents.readers import ocr, scans
from chatcore.documents.readers.blocks import clean
from chatcore.documents.readers.detection import extract
from chatcore.documents.readers.joining import join_blocks
from chatcore.errors import DocumentError
from pdfs import write_pdf
from waiting import wait_until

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
        *(
            (f"id;text\n1;{each}", "cp1252")
            for each in ("Señor Muñoz", "São Paulo", "crème brûlée")
        ),
        (RUSSIAN, "cp1251"),
        (POLISH, "cp1250"),
        (JAPANESE, "shift_jis"),
        (CHINESE, "gb18030"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_is_the_same_however_it_was_saved(text, encoding, newline):
    data = f"{text}\n".replace("\n", newline).encode(encoding)
    assert join_blocks(extract("notes.pdf", data, "").blocks)[0] == text


def test_a_pdf_is_known_by_content_and_its_blank_page_is_named(tmp_path):
    document = read_document(write_pdf(tmp_path / "REPORT.TXT", ["One\nTwo", "", "Three"]))
    assert document.text == "One\nTwo\n\nThree"
    assert "page 2" in document.warning
    assert document.places == ((0, "page 1", 1), (9, "page 3", 3))


def test_text_that_mentions_a_pdf_header_is_text(tmp_path):
    (path := tmp_path / "notes.md").write_text("A PDF begins with %PDF-1.7.")
    assert read_document(path).text == "A PDF begins with %PDF-1.7."


def test_nul_colours_ligatures_and_lone_surrogates_are_repaired():
    assert clean("\x1b[1;32ma\x1b[0m\0b\ud800c \ufb03 x²") == "ab\ufffdc ffi x²"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \r\n\n", "empty"),
        (b"%PDF-1.4 and nothing else", "damaged"),
        (b"PK\x03\x04....", "damaged"),
        (b"\x89PNG\r\n", "damaged"),
        (random.Random(0).randbytes(5000), "not text"),
        (b"x" * 10_001, "larger than the limit of 10 kB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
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


def test_a_filled_form_has_its_values_once_and_with_their_labels(tmp_path):
    (path := tmp_path / "form.pdf").write_text(
        "%PDF-1.7\n"
        "1 0 obj <</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R]>>>> endobj\n"
        "2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n"
        "3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Annots[4 0 R 5 0 R]>> endobj\n"
        "4 0 obj <</Type/Annot/Subtype/Widget/FT/Tx/T(bird)/V(Heron)/DA(/Helv 9 Tf)/Rect[9 9 99 29]>> endobj\n"
        "5 0 obj <</Type/Annot/Subtype/Widget/FT/Btn/T(c1)/TU(Ringed)/V/Yes/AS/Yes/AP<</N<</Yes 2 0 R>>>>/Rect[9 39 19 49]>> endobj\n"
        "trailer <</Root 1 0 R>>\n"
    )
    assert read_document(path).text == "bird: Heron\n\nRinged: ticked"


def test_formulas_without_results_are_named(tmp_path):
    book = openpyxl.Workbook()
    book.active.append([2, 3, "=A1*B1"])
    book.save(path := tmp_path / "sums.xlsx")
    document = read_document(path)
    assert (
        document.text.endswith("2 | 3")
        and "without a stored result are left out: 1." in document.warning
    )


@pytest.fixture
def scan(tmp_path):
    """A picture of a page, and a PDF whose second page is that picture."""
    page = pypdfium2.PdfDocument(write_pdf(tmp_path / "a.pdf", ["The code word is heron."]))[0]
    bitmap = page.render(scale=4, crop=(20, 740, 400, 10))
    document = pypdfium2.PdfDocument(write_pdf(tmp_path / "b.pdf", ["Typed", ""]))
    image, second = pypdfium2.PdfImage.new(document), document[1]
    image.set_bitmap(bitmap)
    image.set_matrix(pypdfium2.PdfMatrix().scale(384, 84).translate(50, 600))
    second.insert_obj(image)
    second.gen_content()
    document.save(tmp_path / "scan.pdf")
    bitmap.to_pil().save(tmp_path / "scan.png")
    return tmp_path / "scan.png", tmp_path / "scan.pdf"


def test_scanned_pages_and_images_go_through_ocr(scan):
    image, document = map(read_document, scan)
    assert (image.text, document.text) == (
        "The code word is heron.",
        "Typed\n\nThe code word is heron.",
    )
    assert "page 2 was read by OCR" in document.warning


def test_without_ocr_the_pages_and_the_command_are_named(scan, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    with pytest.raises(DocumentError, match=r"image.*pip install.*\[ocr\]"):
        extract("a", scan[0].read_bytes(), "")
    warning = extract("a", scan[1].read_bytes(), "").warning
    assert "No text on page 2" in warning and "chatcore[ocr]" in warning
    assert scans.name_pages([1, 2, 3, 7]) == "pages 1-3, 7"


def test_too_many_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGES", 2)
    with pytest.raises(DocumentError, match="3 pages, and the limit is 2"):
        extract("a", write_pdf(tmp_path / "a.pdf", ["a"] * 3).read_bytes(), "")
    page = Image.new("1", (8, 8))
    page.save(fax := tmp_path / "a.tiff", save_all=True, append_images=[page] * 2)
    with pytest.raises(DocumentError, match="3 pages, and the limit is 2"):
        extract("a", fax.read_bytes(), "")


@pytest.mark.parametrize(
    ("script", "limit", "cause"),
    [
        ("import time; time.sleep(60)", {"MAX_WORKER_SECONDS": 0.05}, "longer than the limit"),
        ("while True: pass", {"MAX_WORKER_SECONDS": 0.2}, "longer than the limit"),
        (
            "import time; x = b'x' * 10**8; time.sleep(60)",
            {"MAX_WORKER_BYTES": 5 * 10**7},
            "limit of 50 MB",
        ),
        ("import os; os._exit(9)", {}, "crashed"),
    ],
)
def test_a_reader_that_hangs_swells_or_crashes_is_ended(
    tmp_path, monkeypatch, script, limit, cause
):
    monkeypatch.setattr(worker, "_COMMAND", [sys.executable, "-c", script])
    for name, value in limit.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(DocumentError, match=cause):
        read_document(write_pdf(tmp_path / "a.pdf", ["a"]))


def test_the_limits_reach_a_reader_behind_a_launcher_as_on_windows(monkeypatch, tmp_path):
    note = tmp_path / "pid"
    reader = f"import os, time; open({str(note)!r}, 'w').write(str(os.getpid())); x = b'x' * 10**8; time.sleep(60)"
    launcher = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    monkeypatch.setattr(
        worker, "_COMMAND", [sys.executable, "-c", launcher, sys.executable, "-c", reader]
    )
    monkeypatch.setattr(worker, "_HAS_LAUNCHER", True)
    monkeypatch.setattr(worker, "_QUICK_SECONDS", 1000)
    monkeypatch.setattr(limits, "MAX_WORKER_BYTES", 8 * 10**7)
    with pytest.raises(DocumentError, match="limit of 80 MB"):
        worker.run({"job": "read"}, b"")

    def has_ended():
        try:
            return psutil.Process(int(note.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)


def test_a_reader_that_waits_for_a_core_is_not_ended_for_that(monkeypatch):
    script = "import time; time.sleep(1.2); print('{}')"
    monkeypatch.setattr(worker, "_COMMAND", [sys.executable, "-c", script])
    monkeypatch.setattr(limits, "MAX_WORKER_SECONDS", 1)
    assert worker.run({"job": "read"}, b"") == ({}, b"")


def test_the_right_one_of_two_equal_passages_is_highlighted(tmp_path):
    data = write_pdf(
        tmp_path / "a.pdf", ["A sum-\nmary.\n" + "Other words\n" * 30 + "A sum-\nmary."]
    ).read_bytes()
    plain, first, second = (
        Image.open(io.BytesIO(render_page(data, 1, before, quote).jpeg))
        for before, quote in [("", ""), ("", "A summary."), ("x" * 300, "A summary.")]
    )
    tops = [
        ImageChops.difference(plain, each).getbbox()[1] / plain.height for each in (first, second)
    ]
    assert tops == [pytest.approx(0.03, abs=0.02), pytest.approx(0.51, abs=0.02)]


def test_a_parser_removes_its_temporary_folder_even_if_its_server_is_gone(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    request = {"job": "read", "name": "a.txt", "password": "", "progress": str(scratch / "steps")}
    given = json.dumps(request).encode() + b"\nA heron."
    output = subprocess.run(worker._COMMAND, input=given, capture_output=True, check=True).stdout
    assert json.loads(output)["text"] == "A heron." and not scratch.exists()
