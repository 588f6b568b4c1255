"""DOCX, as it reads with all changes accepted."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Archive, Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import (
    MAX_SPAN,
    Block,
    Extraction,
    raised,
    row,
    without_repeats,
)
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
            elif tag(element) != "tr":
                blocks += self.blocks(element)
            elif find(element, "trPr", "del") is None:
                blocks += row([each for cell in _cells(element) for each in self._columns(cell)])
        return blocks

    def _columns(self, cell: Element) -> list[list[Block]]:
        span = int(attribute(find(cell, "tcPr", "gridSpan"), "val", "1"))
        return [self.blocks(cell), *([] for _ in range(1, min(span, MAX_SPAN)))]

    def _paragraph(self, paragraph: Element) -> list[Block]:
        """Notes and text boxes follow their paragraph, and leave no mark to break a sentence."""
        following: list[Block] = []
        text = self._text(paragraph, following).strip()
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
        if name == "txbxContent":
            following += self.blocks(element)
        elif (kind := name.removesuffix("Reference")) in _NOTES:
            following += self._note(kind, attribute(element, "id"))
        elif name in ("chart", "relIds"):
            following += self._drawing(attribute(element, "id") or attribute(element, "dm"))
        elif not _is_hidden(element):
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


def _cells(parent: Element) -> Iterator[Element]:
    for child in _children(parent):
        yield from [child] if tag(child) == "tc" else _cells(child)


def _is_raised(run: Element) -> bool:
    return attribute(find(run, "rPr", "vertAlign"), "val") == "superscript"


def _is_hidden(run: Element) -> bool:
    vanish = find(run, "rPr", "vanish")
    return vanish is not None and attribute(vanish, "val") not in ("0", "false", "off")
