"""A PDF's page as a picture, with a passage highlighted."""

from __future__ import annotations

import io
import re

import pypdfium2
from PIL import Image, ImageChops, ImageDraw

from chatcore.documents.readers.pdf import load_page, open_pdf
from chatcore.documents.readers.pdf_words import characters
from chatcore.text import letters_of

_LONGEST_SIDE = 1500
_MAX_PIECES, _MAX_MATCHES = 300, 100
Rectangle = tuple[float, float, float, float]
_HIGHLIGHT = (255, 232, 110)


def render(data: bytes, number: int, before: str, quote: str) -> tuple[bytes, float]:
    pdf = open_pdf(data)
    page = load_page(pdf, number - 1)
    bitmap = page.render(scale=_LONGEST_SIDE / max(*page.get_size(), 1))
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


def _rectangles(text: pypdfium2.PdfTextPage, before: str, quote: str) -> list[Rectangle]:
    """Find the quote by its letters alone, since spaces, hyphens and ligatures were mended."""
    each_letters = list(map(letters_of, characters(text)))
    indexes = [index for index, some in enumerate(each_letters) for _ in some]
    letters, expected = "".join(each_letters), len(letters_of(before))

    def matches(piece: str) -> list[list[Rectangle]]:
        """List the piece's places, the likeliest first."""
        wanted = letters_of(piece)
        starts = [found.start() for found in re.finditer(re.escape(wanted), letters)]
        places = []
        for start in sorted(starts if wanted else (), key=lambda at: abs(at - expected))[
            :_MAX_MATCHES
        ]:
            first, last = indexes[start], indexes[start + len(wanted) - 1]
            places.append(
                list(map(text.get_rect, range(text.count_rects(first, last + 1 - first))))
            )
        return list(filter(None, places))

    if whole := matches(quote):
        return whole[0]
    # A row's cells may be stored far apart. The rarest says at which height the others stand.
    rectangles = []
    for line in quote.split("\n")[:_MAX_PIECES]:
        cells = re.split(r" \| |\[(?:not )?ticked\]", line)[:_MAX_PIECES]
        if found := list(filter(None, map(matches, cells))):
            height = min(found, key=len)[0][0][1]
            for places in found:
                rectangles += min(places, key=lambda place: abs(place[0][1] - height))
    return rectangles
