"""Decides which pages of a PDF are scans, and reads them beside their typed text."""

from __future__ import annotations

import ctypes
import hashlib
import re

import pypdfium2
import pypdfium2.raw as pdfium

from chatcore.documents.readers import ocr
from chatcore.documents.readers.layout.words import Box, Line, Word, joined
from chatcore.documents.readers.pdf_drawings import Drawings
from chatcore.documents.readers.scans import Scans

# A page is a scan if pictures cover this share of it, and many times what its typed text does.
_LEAST_COVER = 0.1
_TIMES_THE_TEXT = 4
# Over a picture that fills the page, even this much text may be only a stamp or a cover note.
_FULL_COVER, _MOST_TEXT = 0.5, 0.2
_LEAST_HIDDEN_LINES = 3


class PdfScans(Scans):
    def __init__(self, num_pages: int) -> None:
        super().__init__(num_pages)
        self._wordless: set[bytes] = set()

    def read(
        self, page: pypdfium2.PdfPage, number: int, typed: list[Line], drawings: Drawings
    ) -> ocr.Scan | None:
        """Return what OCR finds beyond the typed lines, if the page needs it and has any."""
        if typed and not _is_scan(page, typed, drawings):
            return None
        if not (ocr.is_installed() and pdfium.FPDFPage_CountObjects(page) > 0):
            self.unread.append(number)
            return None
        # Slides and letters repeat one background, which need not be looked at on every page.
        if (key := _digest(drawings)) in self._wordless and typed:
            return None
        for text in drawings.texts if typed else ():
            pdfium.FPDFTextObj_SetTextRenderMode(text, pdfium.FPDF_TEXTRENDERMODE_INVISIBLE)
        image = page.render(scale=ocr.LONGEST_SIDE / max(*page.get_size(), 1)).to_pil()
        scan = self.recognise(image, number)
        if not (scan.lines or scan.has_illegible_lines):
            self._wordless.add(key)
        # Some scanners lay their own OCR's text under the picture.
        known = {each for line in typed for word in line.words for each in _terms(word)}
        scan = scan._replace(lines=[line for line in scan.lines if not _is_known(line, known)])
        self.note(scan, number)
        self.unread += [] if scan.lines or typed else [number]
        return scan if scan.lines else None


def _is_scan(page: pypdfium2.PdfPage, typed: list[Line], drawings: Drawings) -> bool:
    width, height = page.get_size()
    cover = min(1, sum(_area(box) for box, _ in drawings.pictures) / max(width * height, 1))
    if cover < _LEAST_COVER:
        return False
    modes = map(pdfium.FPDFTextObj_GetTextRenderMode, drawings.texts)
    if sum(mode == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE for mode in modes) >= _LEAST_HIDDEN_LINES:
        return False  # It has been through OCR already.
    text = sum(_area(joined(line.words)) for line in typed) / max(width * height, 1)
    return cover > _TIMES_THE_TEXT * text or (cover > _FULL_COVER and text < _MOST_TEXT)


def _area(box: Box | Word) -> float:
    return (box.right - box.left) * (box.bottom - box.top)


def _digest(drawings: Drawings) -> bytes:
    digest = hashlib.sha256()
    for _, picture in drawings.pictures:
        data = ctypes.create_string_buffer(pdfium.FPDFImageObj_GetImageDataRaw(picture, None, 0))
        pdfium.FPDFImageObj_GetImageDataRaw(picture, data, len(data))
        digest.update(data.raw)
    return digest.digest()


def _terms(word: Word) -> list[str]:
    return re.findall(r"\w+", word.text.lower())


def _is_known(line: Line, known: set[str]) -> bool:
    terms = [term for word in line.words for term in _terms(word)]
    return bool(known) and all(term in known for term in terms)
