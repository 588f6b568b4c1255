"""Writes small PDFs."""

import ctypes
import functools
import re
from pathlib import Path

import matplotlib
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


class Sheet:
    """One page to draw on, in points from its top left corner."""

    def __init__(self):
        self.operations = []

    def text(self, x, y, text, size=9, font="Helvetica", align="left"):
        x -= width_of(text, size) * {"left": 0, "centre": 0.5, "right": 1}[align]
        shown = text.encode("cp1252").hex()
        self.operations.append(f"BT /{font} {size} Tf {x:.2f} {792 - y} Td <{shown}> Tj ET")
        return self

    def lines(self, x, y, lines, **style):
        for index, line in enumerate(lines):
            self.text(x, y + 11 * index, line, **style)
        return self

    def path(self, *points):
        steps = (f"{x} {792 - y} {'l' if index else 'm'}" for index, (x, y) in enumerate(points))
        self.operations.append(f"{' '.join(steps)} S")
        return self

    def box(self, x, y, width, height, paint="S"):
        self.operations.append(f"{x} {792 - y - height} {width} {height} re {paint}")
        return self

    def grid(self, xs, ys):
        for x in xs:
            self.path((x, ys[0]), (x, ys[-1]))
        for y in ys:
            self.path((xs[0], y), (xs[-1], y))
        return self


@functools.cache
def _helvetica():
    path = Path(matplotlib.get_data_path(), "fonts", "pdfcorefonts", "Helvetica.afm")
    found = re.findall(r"(?m)^C (\d+) ; WX (\d+)", path.read_text("latin-1"))
    return {chr(int(code)): int(width) for code, width in found}


def width_of(text, size=9):
    return sum(_helvetica().get(each, 556) for each in text) * size / 1000


def pdf_of(*sheets, outline=(), prefix="", extra_font=""):
    """`outline` has titles with their pages' indexes. `prefix` begins each page's content."""
    names = ("Helvetica", "Helvetica-Bold", "Courier", "ZapfDingbats")
    fonts = "".join(
        f"/{name} <</Type/Font/Subtype/Type1/BaseFont/{name}"
        f"{'' if name == 'ZapfDingbats' else '/Encoding/WinAnsiEncoding'}>>"
        for name in names
    )
    first_entry = 5 + 2 * len(sheets)
    kids = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(sheets)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R/Outlines 3 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(sheets)}/MediaBox[0 0 612 792]>>",
        f"<</First {first_entry} 0 R>>" if outline else "<<>>",
        f"<</Font<<{fonts}{extra_font}>>>>",
    ]
    for sheet in sheets:
        content = "\n".join([prefix, *sheet.operations])
        objects.append(
            f"<</Type/Page/Parent 2 0 R/Resources 4 0 R/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    for index, (title, page) in enumerate(outline, 1):
        following = f"/Next {first_entry + index} 0 R" if index < len(outline) else ""
        objects.append(f"<</Title({title})/Dest[{5 + 2 * page} 0 R/Fit]{following}>>")
    body = "".join(f"{number} 0 obj {each} endobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer <</Root 1 0 R>>\n".encode()
