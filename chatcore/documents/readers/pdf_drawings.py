"""What a PDF page draws: rules, tick boxes and pictures."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium
from pypdfium2 import PdfMatrix

from chatcore.documents.readers.layout.words import Box

_THICKEST_RULE = 3  # Points
_BOX_SIDES = (5, 20)
_MAX_PATHS = 20_000  # A page with more is a map or a plan.
_MAX_SEGMENTS = 5000
_MAX_DEPTH = 8
Point = tuple[float, float]
ToBox = Callable[[float, float, float, float], Box]


class Drawings(NamedTuple):
    rules: list[Box]
    squares: list[Box]  # These are hollow, and of a tick box's size.
    marks: list[Box]  # These are any other small shapes, such as ticks.
    pictures: list[tuple[Box, pdfium.FPDF_PAGEOBJECT]]
    texts: list[pdfium.FPDF_PAGEOBJECT]


def find_drawings(page: pypdfium2.PdfPage, upright: ToBox) -> Drawings:
    found, num_paths = Drawings([], [], [], [], []), 0
    count = pdfium.FPDFPage_CountObjects(page)
    items = (pdfium.FPDFPage_GetObject(page.raw, index) for index in range(count))
    for kind, item, outer in _walk(items, PdfMatrix(), 0):
        if kind == pdfium.FPDF_PAGEOBJ_TEXT:
            found.texts.append(item)
        elif kind == pdfium.FPDF_PAGEOBJ_IMAGE:
            found.pictures.append((upright(*_placed(item, outer).on_rect(0, 0, 1, 1)), item))
        elif kind == pdfium.FPDF_PAGEOBJ_PATH and (num_paths := num_paths + 1) <= _MAX_PATHS:
            _add_path(found, item, _placed(item, outer), upright)
    return found


def _walk(
    items: Iterator[pdfium.FPDF_PAGEOBJECT], outer: PdfMatrix, depth: int
) -> Iterator[tuple[int, pdfium.FPDF_PAGEOBJECT, PdfMatrix]]:
    for item in items:
        kind = pdfium.FPDFPageObj_GetType(item)
        if kind == pdfium.FPDF_PAGEOBJ_FORM and depth < _MAX_DEPTH:
            count = pdfium.FPDFFormObj_CountObjects(item)
            inner = [pdfium.FPDFFormObj_GetObject(item, index) for index in range(count)]
            yield from _walk(iter(inner), _placed(item, outer), depth + 1)
        else:
            yield kind, item, outer


def _placed(item: pdfium.FPDF_PAGEOBJECT, outer: PdfMatrix) -> PdfMatrix:
    pdfium.FPDFPageObj_GetMatrix(item, matrix := pdfium.FS_MATRIX())
    return PdfMatrix.from_raw(matrix).multiply(outer)


def _add_path(
    found: Drawings, item: pdfium.FPDF_PAGEOBJECT, matrix: PdfMatrix, upright: ToBox
) -> None:
    def around(points: list[Point]) -> Box:
        xs, ys = zip(*points, strict=True)
        return upright(min(xs), min(ys), max(xs), max(ys))

    fill, stroke = ctypes.c_int(), ctypes.c_int()
    pdfium.FPDFPath_GetDrawMode(item, fill, stroke)
    is_dark = bool(fill.value) and not _is_white(item)
    for points in _subpaths(item, matrix) if is_dark or stroke.value else ():
        box = around(points)
        short, long = sorted((box.right - box.left, box.bottom - box.top))
        sides = [side for side in map(around, map(list, pairwise(points))) if _thickness(side) < 1]
        is_rectangle = len(sides) == len(points) - 1 >= 4
        if short <= _THICKEST_RULE < long and (
            long > _BOX_SIDES[1] or len(sides) == len(points) - 1
        ):
            found.rules.append(box)
        elif long > _BOX_SIDES[1]:
            found.rules.extend(sides if stroke.value else ())
        elif is_rectangle and not is_dark and short >= max(_BOX_SIDES[0], 0.85 * long):
            found.squares.append(box)
            found.rules.extend(sides)
        elif short > 1:
            found.marks.append(box)


def _thickness(box: Box) -> float:
    return min(box.right - box.left, box.bottom - box.top)


def _is_white(item: pdfium.FPDF_PAGEOBJECT) -> bool:
    *colour, alpha = (ctypes.c_uint() for _ in range(4))
    pdfium.FPDFPageObj_GetFillColor(item, *colour, alpha)
    return min(each.value for each in colour) > 235


def _subpaths(item: pdfium.FPDF_PAGEOBJECT, matrix: PdfMatrix) -> list[list[Point]]:
    subpaths: list[list[Point]] = []
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in islice(range(pdfium.FPDFPath_CountSegments(item)), _MAX_SEGMENTS):
        segment = pdfium.FPDFPath_GetPathSegment(item, index)
        pdfium.FPDFPathSegment_GetPoint(segment, x, y)
        if not subpaths or pdfium.FPDFPathSegment_GetType(segment) == pdfium.FPDF_SEGMENT_MOVETO:
            subpaths.append([])
        subpaths[-1].append(matrix.on_point(x.value, y.value))
    return [points for points in subpaths if len(points) > 1]
