"""A PDF's filled fields as lines of `label: value`. On the page a value stands far from its label."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from chatcore.text import one_line

_TICKED_KINDS = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_LABEL_POINTS = 200  # A label may begin this far from its field.


class Fields(NamedTuple):
    lines: list[str]
    tick_boxes: list[tuple[pdfium.FS_RECTF, bool]]


def take_fields(pdf: pypdfium2.PdfDocument, index: int) -> Fields:
    """Read a page's fields and hide them, so that the page's own text does not repeat them."""
    if not pdf.formenv:
        return Fields([], [])
    page, lines, tick_boxes = pdf[index], [], []
    text = page.get_textpage()
    notes = [pdfium.FPDFPage_GetAnnot(page, n) for n in range(pdfium.FPDFPage_GetAnnotCount(page))]
    fields = [each for each in notes if _is_shown_field(each)]
    boxes = [_box(field) for field in fields]
    for field, box in zip(fields, boxes, strict=True):
        kind = pdfium.FPDFAnnot_GetFormFieldType(pdf.formenv, field)
        before, after = _words_beside(text, box, boxes)
        # The description is what the form tells a screen reader.
        described = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, pdf, field)
        if kind in _TICKED_KINDS:
            is_ticked = bool(pdfium.FPDFAnnot_IsChecked(pdf.formenv, field))
            tick_boxes.append((box, is_ticked))
            value = "ticked" if is_ticked else "not ticked"
            label = after or described or before
        else:
            value = _string(pdfium.FPDFAnnot_GetFormFieldValue, pdf, field)
            label = described or before
        if value:
            label = label or _string(pdfium.FPDFAnnot_GetFormFieldName, pdf, field)
            lines.append(f"{label.rstrip(': ')}: {value}".removeprefix(": "))
            pdfium.FPDFAnnot_SetFlags(field, pdfium.FPDF_ANNOT_FLAG_HIDDEN)
    for each in notes:
        pdfium.FPDFPage_CloseAnnot(each)
    page.close()
    return Fields(lines, tick_boxes)


def _is_shown_field(note: pdfium.FPDF_ANNOTATION) -> bool:
    is_hidden = pdfium.FPDFAnnot_GetFlags(note) & pdfium.FPDF_ANNOT_FLAG_HIDDEN
    return pdfium.FPDFAnnot_GetSubtype(note) == pdfium.FPDF_ANNOT_WIDGET and not is_hidden


def _box(field: pdfium.FPDF_ANNOTATION) -> pdfium.FS_RECTF:
    pdfium.FPDFAnnot_GetRect(field, box := pdfium.FS_RECTF())
    return box


def _words_beside(
    text: pypdfium2.PdfTextPage, box: pdfium.FS_RECTF, boxes: list[pdfium.FS_RECTF]
) -> tuple[str, str]:
    """Return the words on a field's left and right, up to the next field on its line."""
    on_line = [each for each in boxes if each.bottom < (box.bottom + box.top) / 2 < each.top]
    left = max([box.left - _LABEL_POINTS, *(e.right for e in on_line if e.right <= box.left)])
    right = min([box.right + _LABEL_POINTS, *(e.left for e in on_line if e.left >= box.right)])
    return (
        one_line(text.get_text_bounded(left, box.bottom, box.left, box.top)),
        one_line(text.get_text_bounded(box.right, box.bottom, right, box.top)),
    )


def _string(
    get: Callable[..., int], pdf: pypdfium2.PdfDocument, field: pdfium.FPDF_ANNOTATION
) -> str:
    buffer = ctypes.create_string_buffer(get(pdf.formenv, field, None, 0))
    get(pdf.formenv, field, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), len(buffer))
    return one_line(buffer.raw.decode("utf-16-le", "replace").rstrip("\0"))
