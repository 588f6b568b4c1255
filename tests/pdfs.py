"""Writes small PDFs."""

import ctypes

import pypdfium2
import pypdfium2.raw as pdfium


def write_pdf(path, pages):
    """An empty string gives a page with no text."""
    pdf = pypdfium2.PdfDocument.new()
    for text in pages:
        page = pdf.new_page(612, 792)
        for index, line in enumerate(text.splitlines()):
            item = pdfium.FPDFPageObj_NewTextObj(pdf, b"Helvetica", 9)
            characters = ctypes.create_string_buffer(f"{line}\0".encode("utf-16-le"))
            pdfium.FPDFText_SetText(item, ctypes.cast(characters, pdfium.FPDF_WIDESTRING))
            pdfium.FPDFPageObj_Transform(item, 1, 0, 0, 1, 40, 760 - 12 * index)
            pdfium.FPDFPage_InsertObject(page, item)
        page.gen_content()
    pdf.save(path)
    return path
