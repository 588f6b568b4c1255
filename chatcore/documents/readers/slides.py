"""PPTX: each slide's shapes from the top down, then its notes."""

from __future__ import annotations

import io
from typing import Any

from pptx.package import Package

from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Element, attribute, find, find_all, parse_xml, tag
from chatcore.documents.readers.blocks import Block, Extraction, row

# These placeholders repeat on every slide.
_MARGINS = ("sldNum", "dt", "ftr", "hdr")


def read_slides(data: bytes) -> Extraction:
    # Not pptx.Presentation, which refuses shows and templates.
    package: Any = Package.open(io.BytesIO(data))
    blocks, margins = [], set()
    for number, slide in enumerate(package.main_document_part.presentation.slides, 1):
        blocks.append(Block("", place=f"slide {number}"))
        for shape in _in_reading_order(slide):
            found = _shape_blocks(shape, slide.part)
            if _role(shape) in _MARGINS:
                found = [] if _role(shape) == "sldNum" else [b for b in found if b not in margins]
                margins.update(found)
            blocks += found
        frame = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if frame is not None and frame.text.strip():
            blocks.append(Block(f"Notes: {frame.text.strip()}"))
    return Extraction(blocks)


def _in_reading_order(slide: Any) -> list[Element]:  # noqa: ANN401 (python-pptx's Slide)
    # python-pptx knows where a placeholder's layout puts it, but skips shapes with equations.
    corners = {shape.element: (shape.top or 0, shape.left or 0) for shape in slide.shapes}

    def position(shape: Element) -> tuple[bool, tuple[float, float]]:
        return _role(shape) not in ("title", "ctrTitle"), corners.get(shape, (float("inf"), 0))

    return sorted(slide.shapes.element, key=position)


def _role(shape: Element) -> str:
    return attribute(find(shape, "nvSpPr", "nvPr", "ph"), "type")


def _shape_blocks(element: Element, part: Any) -> list[Block]:  # noqa: ANN401 (its SlidePart)
    match tag(element):
        case "txBody":
            return drawings.paragraphs(element)
        case "tr":
            return row([drawings.paragraphs(cell) for cell in find_all(element, "tc")])
        case "chart":
            return drawings.chart_blocks(
                parse_xml(part.related_part(attribute(element, "id")).blob)
            )
        case "relIds":
            return drawings.paragraphs(parse_xml(part.related_part(attribute(element, "dm")).blob))
    children = element[:1] if tag(element) == "AlternateContent" else element
    return [block for child in children for block in _shape_blocks(child, part)]
