"""PDF: each page's text and tables, and OCR for the pages that are scans."""

from __future__ import annotations

import contextlib
import io
from itertools import islice

import pypdfium2
import pypdfium2.raw as pdfium

from chatcore.documents import limits
from chatcore.documents.readers import progress
from chatcore.documents.readers.blocks import Block, Extraction, clean, tick_box
from chatcore.documents.readers.layout.page import Page, arrange
from chatcore.documents.readers.layout.reading import read_pages
from chatcore.documents.readers.layout.tick_boxes import with_tick_boxes
from chatcore.documents.readers.layout.words import Word
from chatcore.documents.readers.pdf_drawings import find_drawings
from chatcore.documents.readers.pdf_forms import take_fields
from chatcore.documents.readers.pdf_scans import PdfScans
from chatcore.documents.readers.pdf_words import PageText
from chatcore.errors import DocumentError, PasswordError

_PAGES_A_STEP = 100
_MAX_OUTLINE_ENTRIES = 20_000


def read_pdf(data: bytes, password: str) -> Extraction:
    pdf, copy = open_pdf(data, password), io.BytesIO()
    if len(pdf) > limits.MAX_PAGES:
        raise DocumentError(f"it has {len(pdf):,} pages, and the limit is {limits.MAX_PAGES:,}.")
    if password and pdfium.FPDF_GetSecurityHandlerRevision(pdf) != -1:
        pdf.save(copy, flags=pdfium.FPDF_REMOVE_SECURITY)
    scans = PdfScans(len(pdf))
    pages = [_read_page(pdf, index, scans) for index in range(len(pdf))]
    blocks = []
    for number, found in enumerate(read_pages(pages, _outline(pdf)), 1):
        blocks.append(Block("", place=f"page {number}", page=number))
        blocks += [block._replace(page=number) for block in found]
    if not any(clean(block.text).strip() for block in blocks):
        raise scans.refusal()
    return Extraction(blocks, scans.warning(), copy.getvalue())


def _read_page(pdf: pypdfium2.PdfDocument, index: int, scans: PdfScans) -> Page:
    if index and not index % _PAGES_A_STEP:
        progress.report(f"page {index:,} of {len(pdf):,}")
    fields, field_boxes = take_fields(pdf, index)
    with contextlib.closing(load_page(pdf, index)) as page:
        text = PageText(page)
        lines, drawings = text.lines(), find_drawings(page, text.upright)
        is_bare_form = fields and not (lines or drawings.pictures)
        scan = None if is_bare_form else scans.read(page, index + 1, lines, drawings)
        boxes = [
            Word(*text.upright(box.left, box.bottom, box.right, box.top), tick_box(is_ticked))
            for box, is_ticked in field_boxes
        ]
        lines = with_tick_boxes(lines, boxes, drawings.squares, drawings.marks)
        items = arrange(lines, drawings.rules)
    if not scan:
        return Page(items, text.height, fields)
    # The scan may have been turned, so only its heights can be set beside those of the typed text.
    scale = text.height / scan.height
    scaled = [
        line._replace(words=[word.scaled(scale) for word in line.words]) for line in scan.lines
    ]
    scanned = arrange(scaled, [])
    above = [item for item in items if item.bottom <= min(each.top for each in scanned)]
    below = [item for item in items if item not in above]
    return Page([*above, *scanned, *below], text.height, fields)


def _outline(pdf: pypdfium2.PdfDocument) -> list[tuple[int, str]]:
    entries = []
    for bookmark in islice(pdf.get_toc(), _MAX_OUTLINE_ENTRIES):
        index = target.get_index() if (target := bookmark.get_dest()) else None
        if index is not None and index < len(pdf):
            with contextlib.suppress(UnicodeError):
                entries.append((index, bookmark.get_title()))
    return entries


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
