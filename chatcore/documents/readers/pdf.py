"""PDF: each page's text in the order in which it was set, and OCR for pages that have none."""

from __future__ import annotations

import contextlib
import io
import re
from itertools import groupby

import pypdfium2
import pypdfium2.raw as pdfium

from chatcore.documents import limits
from chatcore.documents.readers import ocr
from chatcore.documents.readers.blocks import Block, Extraction, clean
from chatcore.documents.readers.pdf_forms import take_fields
from chatcore.errors import DocumentError, PasswordError

# A scan may carry a stamp or a page number as text.
_MAX_STAMP_CHARACTERS = 60


def read_pdf(data: bytes, password: str) -> Extraction:
    pdf, copy = open_pdf(data, password), io.BytesIO()
    if len(pdf) > limits.MAX_PAGES:
        raise DocumentError(f"it has {len(pdf):,} pages, and the limit is {limits.MAX_PAGES:,}.")
    if password and pdfium.FPDF_GetSecurityHandlerRevision(pdf) != -1:
        pdf.save(copy, flags=pdfium.FPDF_REMOVE_SECURITY)
    pages = []
    unread: list[int] = []
    recognised: list[int] = []
    for index in range(len(pdf)):
        fields = take_fields(pdf, index)
        with contextlib.closing(load_page(pdf, index)) as page:
            text = page.get_textpage().get_text_range()
            if _may_be_scanned(page, clean(text).strip() or "".join(fields)[:1]):
                can_read = ocr.is_installed() and pdfium.FPDFPage_CountObjects(page) > 0
                found = ocr.recognise(picture(page, ocr.LONGEST_SIDE).to_pil()) if can_read else ""
                (recognised if found else unread).append(index + 1)
                text = max(found, text, key=len)
            pages.append("\n\n".join(filter(None, [text, *fields])))
    advice = "" if ocr.is_installed() else f" {ocr.ADVICE}"
    if not any(clean(page).strip() for page in pages):
        raise DocumentError(f"there is no text on {_named(unread)}, which may be scanned.{advice}")
    warnings = [f"No text on {_named(unread)}, which may be scanned.{advice}"] if unread else []
    warnings += [f"The text of {_named(recognised)} was read {ocr.CAUTION}"] if recognised else []
    blocks = [
        Block(text, place=f"page {n}", page=n) for n, text in enumerate(_mend_hyphens(pages), 1)
    ]
    return Extraction(blocks, " ".join(warnings), copy.getvalue())


def open_pdf(data: bytes, password: str = "") -> pypdfium2.PdfDocument:
    try:
        pdf = pypdfium2.PdfDocument(data, password=password or None)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pdfium.FPDF_ERR_SECURITY:
            raise DocumentError("the PDF is encrypted with a certificate or DRM.") from error
        if error.err_code != pdfium.FPDF_ERR_PASSWORD:
            raise DocumentError("the PDF is damaged.") from error
        if password:
            with contextlib.suppress(PasswordError):  # One password may be given for many files.
                return open_pdf(data)
        cause = "that password is wrong" if password else "needs a password"
        raise PasswordError(f"the PDF is encrypted, and {cause}.") from error
    if pdf.get_formtype() != pdfium.FORMTYPE_NONE:
        pdf.init_forms()
    return pdf


def load_page(pdf: pypdfium2.PdfDocument, index: int) -> pypdfium2.PdfPage:
    page = pdf[index]
    if pdfium.FPDFPage_GetAnnotCount(page) <= 0:
        return page
    # This makes fields' values and typed-on text part of the page, from its next loading on.
    with contextlib.closing(page):
        pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)
    return pdf[index]


def picture(page: pypdfium2.PdfPage, longest_side: int) -> pypdfium2.PdfBitmap:
    return page.render(scale=longest_side / max(*page.get_size(), 1))


def _may_be_scanned(page: pypdfium2.PdfPage, text: str) -> bool:
    if not text or len(text) > _MAX_STAMP_CHARACTERS:
        return not text
    width, height = page.get_size()
    images = (image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
    return covered > width * height / 2


def _named(numbers: list[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"page {listed}" if len(numbers) == 1 else f"pages {listed}"


def _mend_hyphens(pages: list[str]) -> list[str]:
    """PDFium marks a hyphen at a line's end. It stays where it seems to belong to the word."""
    compounds = set(re.findall(r"\b(?=(\w++-\w+))", " ".join(pages).lower()))

    def mend(match: re.Match[str]) -> str:
        left, right = match.groups()
        is_plain = (
            left[-1].islower()
            and right[0].islower()
            and left.lower() not in ("well", "non", "self")
        )
        return left if is_plain and f"{left}-{right}".lower() not in compounds else f"{left}-"

    return [re.sub(r"\b(\w++)(?:\ufffe|-\n)(?=(\w+))", mend, page) for page in pages]
