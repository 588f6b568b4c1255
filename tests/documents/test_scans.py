"""Pages that are pictures."""

import io
from pathlib import Path

import matplotlib
import psutil
import pypdfium2
import pytest
from PIL import Image, ImageDraw, ImageFont

from chatcore.documents.document import parse_document
from chatcore.documents.readers import ocr
from chatcore.documents.readers.detection import extract
from chatcore.errors import DocumentError
from files import grids, joined
from pdfs import Sheet, pdf_of

ENGLISH = [
    "The ferry leaves at nine.",
    "Dogs travel on the lower deck.",
    "Tickets are sold on board.",
]
RUSSIAN = ["Паром отходит от пристани в 9 утра.", "Билеты продаются на верхней палубе."]
STAMP = "Received by the harbour office on 4 May 2025 and filed under number 1234-5678"


def picture(lines):
    """Tabs part a line's columns."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 26)
    image = Image.new("RGB", (740, 740), "white")
    for y, line in enumerate(lines):
        for x, text in enumerate(line.split("\t")):
            ImageDraw.Draw(image).text((30 + 240 * x, 200 + 50 * y), text, "black", font)
    return image


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def scanned(images, typed=()):
    document = pypdfium2.PdfDocument(pdf_of(*(Sheet().lines(40, 30, typed) for _ in images)))
    for page, image in zip(document, images, strict=True):
        item = pypdfium2.PdfImage.new(document)
        item.set_bitmap(pypdfium2.PdfBitmap.from_pil(image))
        item.set_matrix(pypdfium2.PdfMatrix().scale(612, 612))
        page.insert_obj(item)
        page.gen_content()
    document.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(ocr, "LONGEST_SIDE", 900)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_page_is_read_whichever_way_it_lies(degrees):
    assert joined(png(picture(ENGLISH).rotate(degrees))).text.split("\n") == ENGLISH


def test_a_table_on_a_skewed_scan():
    rows = [
        ["Boat", "Seats", "Crew"],
        ["Tern", "140", "12"],
        ["Puffin", "", "15"],
        ["Gannet", "260", "21"],
    ]
    image = picture(["The boats that serve the islands this year:", "", *map("\t".join, rows)])
    assert grids(png(image.rotate(3, Image.Resampling.BICUBIC, fillcolor="white"))) == [rows]


def test_a_scan_under_a_long_stamp_is_read_with_it():
    assert joined(scanned([picture(ENGLISH)], [STAMP])).text.split("\n") == [STAMP, *ENGLISH]


def test_a_background_is_looked_at_once_and_a_page_of_text_not_at_all(monkeypatch):
    looks = []
    monkeypatch.setattr(ocr, "recognise", lambda image: looks.append(1) or ocr.Scan([], 1))
    assert not extract("a", scanned([picture([])] * 3, [STAMP]), "").warning and len(looks) == 1
    extract("a", scanned([picture(ENGLISH)], [STAMP] * 60), "")
    assert len(looks) == 1


@pytest.mark.parametrize(
    "lines", [RUSSIAN, ["Το πλοίο φεύγει νωρίς το πρωί."]], ids=["Cyrillic", "Greek"]
)
def test_another_script_is_refused_and_gives_no_stray_marks(lines):
    with pytest.raises(DocumentError, match="cannot read Cyrillic, Greek"):
        joined(png(picture(lines)))


def test_lines_in_another_script_are_left_out_and_their_page_is_named():
    found = extract("a", scanned([picture([*ENGLISH, RUSSIAN[0]])]), "")
    assert [block.text for block in found.blocks if block.text] == ["\n".join(ENGLISH)]
    assert "Writing on page 1 is left out" in found.warning


def test_ocr_tells_its_page_and_ends_when_it_is_cancelled():
    workers = []

    def cancel_at_first_page(step):
        if step:
            workers.extend(each for each in psutil.Process().children() if "-P" in each.cmdline())
            raise KeyboardInterrupt(step)

    with pytest.raises(KeyboardInterrupt, match="OCR, page 1 of 30"):
        parse_document("a.pdf", scanned([picture(ENGLISH)] * 30), "", cancel_at_first_page)
    assert workers and not any(each.is_running() for each in workers)
