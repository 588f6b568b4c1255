"""DOCX, as it reads with all changes accepted."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, takewhile

from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Archive, Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import (
    MAX_SPAN,
    WINGDINGS_BOXES,
    Block,
    Extraction,
    name_tick_boxes,
    raised,
    tick_box,
    without_repeats,
)
from chatcore.documents.readers.equations import linear
from chatcore.documents.readers.tables import RichCell, rich_table
from chatcore.documents.readers.word_styles import Styles
from chatcore.text import one_line

_LEFT_OUT = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "sectPr", "tblPr", "trPr", "tcPr", "rt"}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTES = ("footnote", "endnote", "comment")


def read_word(archive: Archive, part: str) -> Extraction:
    reader = _Reader(archive, part)

    def margin(kind: str) -> list[Block]:
        names = archive.related(part, kind).values()
        blocks = without_repeats(
            block for name in names for block in reader.blocks(archive.xml(name))
        )
        return (
            [Block("", place=kind), *blocks] if any(block.text.strip() for block in blocks) else []
        )

    header, body = margin("header"), reader.blocks(archive.xml(part))
    footer = [block for block in margin("footer") if block not in header]
    return Extraction([*header, Block("", place="start" if header else ""), *body, *footer])


class _Reader:
    def __init__(self, archive: Archive, part: str) -> None:
        def related(kind: str) -> Element | None:
            return next(map(archive.xml, archive.related(part, kind).values()), None)

        self._archive = archive
        self._styles = Styles(related("styles"), related("numbering"))
        self._drawings = archive.related(part, "chart") | archive.related(part, "diagramData")
        self._notes = {
            (kind, attribute(note, "id")): note
            for kind in _NOTES
            for note in find_all(related(f"{kind}s"), kind)
        }

    def blocks(self, parent: Element) -> list[Block]:
        blocks = []
        for element in _children(parent):
            if tag(element) == "p":
                blocks += self._paragraph(element)
            elif tag(element) == "tbl":
                blocks += self._table(element)
            else:
                blocks += self.blocks(element)
        return blocks

    def _table(self, table: Element) -> list[Block]:
        kept = [row for row in _nearest(table, "tr") if find(row, "trPr", "del") is None]
        rows: list[list[RichCell]] = []
        merge_tops: dict[int, int] = {}
        for row in kept:
            rows.append(cells := [RichCell([])] * _count(find(row, "trPr", "gridBefore"), 0))
            for cell in _nearest(row, "tc"):
                merge, column = find(cell, "tcPr", "vMerge"), len(cells)
                width = max(1, _count(find(cell, "tcPr", "gridSpan"), 1))
                goes_on = merge is not None and attribute(merge, "val") != "restart"
                if goes_on and (top := merge_tops.get(column)) is not None:
                    rows[top][column] = rows[top][column]._replace(height=len(rows) - top)
                    cells.append(RichCell(self.blocks(cell)))
                else:
                    merge_tops[column] = len(rows) - 1
                    cells.append(RichCell(self.blocks(cell), width))
                cells += [RichCell([])] * (width - 1)
        header = takewhile(lambda row: _is_on(find(row, "trPr", "tblHeader")), kept)
        return rich_table(rows, len(list(header)))

    def _paragraph(self, paragraph: Element) -> list[Block]:
        """Notes and text boxes follow their paragraph, and leave no mark to break a sentence."""
        following: list[Block] = []
        text = name_tick_boxes(self._text(paragraph, following)).strip()
        if not text:
            return following
        properties = find(paragraph, "pPr")
        label = self._styles.next_label(properties)
        text = f"{label} {text}" if label else text
        is_heading = self._styles.is_heading(properties)
        return [
            Block(text, "heading" if is_heading else "line" if label else "paragraph"),
            *following,
        ]

    def _text(self, parent: Element, following: list[Block]) -> str:
        text = ""
        # Word may split a power into several runs.
        for is_raised, elements in groupby(_children(parent), _is_raised):
            piece = "".join(self._piece(element, following) for element in elements)
            text += raised(text, piece) if is_raised else piece
        return text

    def _piece(self, element: Element, following: list[Block]) -> str:
        name = tag(element)
        if name == "t":
            return element.text or ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name in ("oMath", "oMathPara"):
            return linear(element)
        if name == "checkBox":
            checked = find(element, "checked")
            return f"{tick_box(_is_on(find(element, 'default') if checked is None else checked))} "
        if name == "sym" and attribute(element, "font") == "Wingdings":
            return WINGDINGS_BOXES.get(int(attribute(element, "char", "0"), 16) & 0xFF, "")
        if name == "txbxContent":
            following += self.blocks(element)
        elif (kind := name.removesuffix("Reference")) in _NOTES:
            following += self._note(kind, attribute(element, "id"))
        elif name in ("chart", "relIds"):
            following += self._drawing(attribute(element, "id") or attribute(element, "dm"))
        elif not _is_on(find(element, "rPr", "vanish")):
            return self._text(element, following)
        return ""

    def _note(self, kind: str, key: str) -> list[Block]:
        note = self._notes.pop((kind, key), None)
        text = "" if note is None else one_line(" ".join(block.text for block in self.blocks(note)))
        return [Block(f"{kind.title()}: {text}")] if text else []

    def _drawing(self, key: str) -> list[Block]:
        if key not in self._drawings:
            return []
        root = self._archive.xml(self._drawings.pop(key))
        return (
            drawings.chart_blocks(root) if tag(root) == "chartSpace" else drawings.paragraphs(root)
        )


def _children(parent: Element) -> Iterator[Element]:
    """Word saves a text box twice, as alternatives for newer and older programs."""
    children = parent[:1] if tag(parent) == "AlternateContent" else parent
    return (child for child in children if tag(child) not in _LEFT_OUT)


def _nearest(parent: Element, name: str) -> Iterator[Element]:
    """Find a table's rows or a row's cells, which content controls may wrap."""
    for child in _children(parent):
        yield from [child] if tag(child) == name else _nearest(child, name)


def _count(element: Element | None, default: int) -> int:
    return min(int(attribute(element, "val", str(default))), MAX_SPAN)


def _is_raised(run: Element) -> bool:
    return attribute(find(run, "rPr", "vertAlign"), "val") == "superscript"


def _is_on(switch: Element | None) -> bool:
    return switch is not None and attribute(switch, "val") not in ("0", "false", "off")
