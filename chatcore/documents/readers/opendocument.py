"""ODT, ODP and ODS, as they read with all changes accepted."""

from __future__ import annotations

import re
from collections.abc import Iterator

from chatcore.documents import limits
from chatcore.documents.grids.cells import EMPTY, Cell, Row
from chatcore.documents.readers.archive import Archive, Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import (
    MAX_SPAN,
    Block,
    Extraction,
    list_item,
    name_tick_boxes,
    without_repeats,
)
from chatcore.documents.readers.sheets import Comments, sheet_blocks, too_many_cells
from chatcore.documents.readers.tables import RichCell, rich_table
from chatcore.errors import DocumentError

_LEFT_OUT = {"tracked-changes", "binary-data", "ruby-text", "title", "desc"}
_FIELDS = "urn:oasis:names:tc:opendocument:xmlns:text:1.0"  # Its title is text; a drawing's is not.
_HOLD_BLOCKS = {"annotation", "text-box", "frame", "custom-shape", "g", "rect", "ellipse"}


def refuse_encrypted(archive: Archive) -> None:
    manifest = "META-INF/manifest.xml"
    if manifest in archive and b"encryption-data" in archive.read(manifest):
        raise DocumentError("it is encrypted. Save a copy without a password.")


def read_opendocument(archive: Archive) -> Extraction:
    body = find(archive.xml("content.xml"), "body")
    if (sheets := find(body, "spreadsheet")) is not None:
        return Extraction([b for each in sheets if tag(each) == "table" for b in _sheet(each)])
    if (slides := find(body, "presentation")) is not None:
        pages = enumerate(find_all(slides, "page"), 1)
        return Extraction(
            [b for n, page in pages for b in (Block("", place=f"slide {n}"), *_blocks(page))]
        )
    masters = find(archive.xml("styles.xml"), "master-styles") if "styles.xml" in archive else None

    def margin(kind: str) -> list[Block]:
        parts = (part for master in find_all(masters, "master-page") for part in master)
        shown = (p for p in parts if tag(p).startswith(kind) and attribute(p, "display") != "false")
        return without_repeats(block for part in shown for block in _blocks(part) if block.text)

    header = margin("header")
    footer = [block for block in margin("footer") if block not in header]
    return Extraction([*header, *_blocks(body), Block("", place="footer"), *footer])


def _blocks(parent: Element) -> list[Block]:
    blocks = []
    for element in parent:
        name = tag(element)
        if name in ("p", "h"):
            following: list[Block] = []
            text = name_tick_boxes(_text(element, following)).strip()
            blocks += [Block(text, "heading" if name == "h" else "paragraph"), *following]
        elif name == "table":
            num_levels = len(list(_rows(find(element, "table-header-rows"))))
            blocks += rich_table([_rich_cells(row) for row in _rows(element)], num_levels)
        elif name == "list-item":
            blocks += list_item("-", _blocks(element))
        elif name not in _LEFT_OUT:
            blocks += _blocks(element)
    return blocks


def _text(parent: Element, following: list[Block]) -> str:
    """Notes and frames go to `following`."""
    text = _collapse(parent.text)
    for element in parent:
        name = tag(element)
        if name in ("s", "tab", "line-break"):
            text += {"s": " ", "tab": "\t", "line-break": "\n"}[name]
        elif name == "note":
            following.append(
                Block(" ".join(["Footnote:", *(block.text for block in _blocks(element))]))
            )
        elif name in _HOLD_BLOCKS:
            following += _blocks(element)
        elif (name and name not in _LEFT_OUT) or element.tag == f"{{{_FIELDS}}}title":
            text += _text(element, following)
        text += _collapse(element.tail)
    return text


def _rows(parent: Element | None) -> Iterator[Element]:
    for child in () if parent is None else parent:
        if tag(child) == "table-row":
            yield child
        elif tag(child) in ("table-header-rows", "table-rows", "table-row-group"):
            yield from _rows(child)


def _rich_cells(row: Element) -> list[RichCell]:
    cells: list[RichCell] = []
    for cell in row:
        found = RichCell(_blocks(cell), *_spans(cell))
        cells += [found] * min(_count(cell, "columns-repeated"), MAX_SPAN)
    return cells


def _sheet(table: Element) -> list[Block]:
    """A sheet is padded to its full size by repeating empty rows and cells, which must cost nothing."""
    name, rows, top, num_cells = attribute(table, "name"), list[Row](), 0, 0
    comments: Comments = {}
    drawn = [block for shapes in table.iterfind("{*}shapes") for block in _blocks(shapes)]
    for element in _rows(table):
        row: Row = []
        left, height = 0, _count(element, "rows-repeated")
        for each in element:
            cell, width = _sheet_cell(each), _count(each, "columns-repeated")
            if cell.text:
                if (num_cells := num_cells + (left + width - len(row)) * height) > (
                    limits.MAX_SHEET_CELLS
                ):
                    raise too_many_cells(name)
                row += [EMPTY] * (left - len(row)) + [cell] * width
            for part in each:
                if tag(part) == "annotation":
                    comments[top, left] = " ".join(block.text for block in _blocks(part))
                elif tag(part) != "p":
                    drawn += _blocks(part)
            left += width
        if row:
            rows += [[]] * min(top - len(rows), limits.MAX_SHEET_CELLS) + [row] * height
        top += height
    return sheet_blocks(name, rows, comments, drawn)


def _sheet_cell(cell: Element) -> Cell:
    """The file holds each value both as it is shown and exactly."""
    shown = " ".join(_text(part, []) for part in cell if tag(part) == "p")
    number, date = attribute(cell, "value"), attribute(cell, "date-value").replace("T", " ")
    value = float(number) if number and not shown.startswith("#") else date or None
    return Cell(shown or number or date, value, *_spans(cell))


def _spans(cell: Element) -> tuple[int, int]:
    return min(_count(cell, "columns-spanned"), MAX_SPAN), _count(cell, "rows-spanned")


def _count(element: Element, name: str) -> int:
    return int(attribute(element, f"number-{name}", "1"))


def _collapse(text: str | None) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text or "")
