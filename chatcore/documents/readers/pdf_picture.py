"""A PDF's page as a picture, with a passage highlighted."""

from __future__ import annotations

import io
import re
import unicodedata

import pypdfium2
import pypdfium2.raw as pdfium
from PIL import Image, ImageChops, ImageDraw

from chatcore.documents.readers.pdf import load_page, open_pdf, picture

_LONGEST_SIDE = 1500
_HIGHLIGHT = (255, 232, 110)


def render(data: bytes, number: int, before: str, quote: str) -> tuple[bytes, float]:
    pdf = open_pdf(data)
    page = load_page(pdf, number - 1)
    bitmap = picture(page, _LONGEST_SIDE)
    image, to_pixels = bitmap.to_pil().convert("RGB"), bitmap.get_posconv(page).to_bitmap
    marks = Image.new("RGB", image.size, "white")
    tops = []
    for left, bottom, right, top in _rectangles(page.get_textpage(), before, quote):
        xs, ys = zip(to_pixels(left, top), to_pixels(right, bottom), strict=True)
        tops.append(min(ys) / image.height)
        ImageDraw.Draw(marks).rectangle(
            (min(xs) - 2, min(ys) - 3, max(xs) + 2, max(ys) + 3), _HIGHLIGHT
        )
    output = io.BytesIO()
    ImageChops.multiply(image, marks).save(output, "JPEG", quality=85)
    return output.getvalue(), tops[0] if tops else 0


def _rectangles(text: pypdfium2.PdfTextPage, before: str, quote: str) -> list[tuple[float, ...]]:
    """Find the quote by its letters alone, since spaces, hyphens and ligatures were mended."""
    letters = [
        _letters(chr(pdfium.FPDFText_GetUnicode(text, i))) for i in range(text.count_chars())
    ]
    indexes = [index for index, some in enumerate(letters) for _ in some]
    wanted, expected = _letters(quote), len(_letters(before))
    starts = [found.start() for found in re.finditer(re.escape(wanted), "".join(letters))]
    if not (wanted and starts):
        return []
    start = min(starts, key=lambda start: abs(start - expected))
    first, last = indexes[start], indexes[start + len(wanted) - 1]
    return [text.get_rect(index) for index in range(text.count_rects(first, last + 1 - first))]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text)))
