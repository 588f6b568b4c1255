"""PPTX: each slide's shapes from the top down, then its notes and comments."""

from __future__ import annotations

import io
from typing import Any

from pptx.package import Package

from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Element, attribute, find, find_all, parse_xml, tag
from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.documents.readers.tables import RichCell, rich_table
from chatcore.text import one_line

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
        blocks += _comments(slide.part)
    return Extraction(blocks)


def _comments(part: Any) -> list[Block]:  # noqa: ANN401 (python-pptx's SlidePart)
    """Old comments have a `text`. Modern ones have a `txBody`, which follows their replies."""
    texts = []
    for link in part.rels.values():
        if link.reltype.endswith("/comments") and not link.is_external:
            for comment in find_all(parse_xml(link.target_part.blob), "cm"):
                texts += [each.text or "" for each in find_all(comment, "text")]
                for each in (comment, *find_all(comment, "reply")):
                    body = drawings.paragraphs(find(each, "txBody"))
                    texts.append(" ".join(block.text for block in body))
    return [Block(f"Comment: {one_line(text)}") for text in texts if text.strip()]


def _cell(cell: Element) -> RichCell:
    if any(attribute(cell, name) in ("1", "true") for name in ("hMerge", "vMerge")):
        return RichCell([])
    width, height = (int(attribute(cell, name, "1")) for name in ("gridSpan", "rowSpan"))
    return RichCell(drawings.paragraphs(cell), width, height)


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
        case "tbl":
            rows = [list(map(_cell, find_all(row, "tc"))) for row in find_all(element, "tr")]
            return rich_table(rows)
        case "chart":
            return drawings.chart_blocks(
                parse_xml(part.related_part(attribute(element, "id")).blob)
            )
        case "relIds":
            return drawings.paragraphs(parse_xml(part.related_part(attribute(element, "dm")).blob))
    children = element[:1] if tag(element) == "AlternateContent" else element
    return [block for child in children for block in _shape_blocks(child, part)]
