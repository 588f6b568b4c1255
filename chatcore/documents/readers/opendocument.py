"""ODT and ODP, as they read with all changes accepted."""

from __future__ import annotations

import re

from chatcore.documents.readers.archive import Archive, Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import Block, Extraction, list_item, row, without_repeats
from chatcore.errors import DocumentError

_LEFT_OUT = {"tracked-changes", "binary-data", "ruby-text", "title", "desc"}
_FIELDS = "urn:oasis:names:tc:opendocument:xmlns:text:1.0"  # Its title is text; a drawing's is not.
_HOLD_BLOCKS = {"annotation", "text-box", "frame", "custom-shape", "g", "rect", "ellipse"}
_MAX_REPEATS = 100


def refuse_encrypted(archive: Archive) -> None:
    manifest = "META-INF/manifest.xml"
    if manifest in archive and b"encryption-data" in archive.read(manifest):
        raise DocumentError("it is encrypted. Save a copy without a password.")


def read_opendocument(archive: Archive) -> Extraction:
    body = find(archive.xml("content.xml"), "body")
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
            text = _text(element, following).strip()
            blocks += [Block(text, "heading" if name == "h" else "paragraph"), *following]
        elif name == "table-row":
            blocks += row([_blocks(cell) for cell in element for _ in range(_repeats(cell))])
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


def _repeats(cell: Element) -> int:
    return min(int(attribute(cell, "number-columns-repeated", "1")), _MAX_REPEATS)


def _collapse(text: str | None) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text or "")
