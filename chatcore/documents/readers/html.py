"""HTML: what a reader would see, without the site's menus."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborHTMLParser, LexborNode

from chatcore.documents import limits
from chatcore.documents.readers.blocks import MAX_SPAN, Block, list_item, raised, row
from chatcore.errors import DocumentError
from chatcore.text import one_line

_UNSEEN = {
    "script",
    "style",
    "template",
    "noscript",
    "iframe",
    "nav",
    "select",
    "rt",
    "rp",
    "annotation",
}
_MENU_ROLES = ("navigation", "search", "menu")
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "caption", "center", "dd", "details", "div"),
    *("dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "tr", "ul"),
    *_HEADINGS,
}
_WIDER_ENCODINGS = {
    "iso-8859-1": "cp1252",
    "us-ascii": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
}


def declared_text(data: bytes) -> str | None:
    """Decode the page in the encoding that it names, as a browser takes that name."""
    found = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", data[:4096], re.IGNORECASE)
    name = found[1].decode().lower() if found else ""
    try:
        return data.decode(_WIDER_ENCODINGS.get(name, name)) if found else None
    except (LookupError, ValueError):
        return None


def html_blocks(html: str, has_title: bool = True) -> list[Block]:
    page = LexborHTMLParser(html)
    title = page.css_first("head > title") if has_title else None
    blocks = _blocks(page.body, 0) if page.body else []
    name = one_line(title.text()) if title else ""
    is_repeated = any(block.text == name for block in blocks[:10])
    return blocks if is_repeated else [Block(name, "heading"), *blocks]


def _blocks(parent: LexborNode, depth: int) -> list[Block]:
    blocks: list[Block] = []
    words: list[str] = []
    _walk(parent, depth, blocks, words)
    _end_paragraph(blocks, words)
    return blocks


def _walk(parent: LexborNode, depth: int, blocks: list[Block], words: list[str]) -> None:
    _require_depth(depth)
    number = _number(parent, "start") - 1 if parent.tag == "ol" else 0
    covered: dict[int, int] = {}  # By column, how many more rows a cell from above fills
    for node in parent.iter(include_text=True):
        if node.is_text_node:
            words.append(re.sub(r"\s+", " ", node.text_content or ""))
        elif not node.is_element_node or _is_unseen(node):
            continue
        elif node.tag == "br":
            words.append("\n")
        elif node.tag == "sup" and (text := node.text()) != raised("".join(words[-1:]), text):
            words.append(f"^{text}")
        elif node.tag == "tr":
            blocks += row(_cells(node, depth + 1, covered))
        elif node.tag in _BLOCKS:
            _end_paragraph(blocks, words)
            number += node.tag == "li"
            blocks += _element(node, depth + 1, f"{number}." if parent.tag == "ol" else "-")
        else:
            _walk(node, depth + 1, blocks, words)


def _element(node: LexborNode, depth: int, bullet: str) -> list[Block]:
    if node.tag == "pre":
        return [Block(_preformatted(node, depth))]
    blocks = _blocks(node, depth)
    if node.tag in _HEADINGS:
        return [Block(" ".join(block.text for block in blocks), "heading")]
    return list_item(bullet, blocks) if node.tag == "li" else blocks


def _preformatted(parent: LexborNode, depth: int) -> str:
    _require_depth(depth)
    pieces = []
    for node in parent.iter(include_text=True):
        if node.is_text_node:
            pieces.append(node.text_content or "")
        elif node.is_element_node and not _is_unseen(node):
            pieces.append("\n" if node.tag == "br" else _preformatted(node, depth + 1))
    return "".join(pieces)


def _cells(table_row: LexborNode, depth: int, covered: dict[int, int]) -> list[list[Block]]:
    """Add empty cells where one spans, so that each value stays in its column."""
    cells: list[list[Block]] = []
    for cell in table_row.iter():
        if cell.tag not in ("td", "th") or _is_unseen(cell):
            continue
        while covered.get(len(cells), 0) > 0:
            cells.append([])
        for index in range(max(1, min(_number(cell, "colspan"), MAX_SPAN))):
            covered[len(cells)] = _number(cell, "rowspan")
            cells.append([] if index else _blocks(cell, depth + 1))
    for column in covered:
        covered[column] -= 1
    return cells


def _require_depth(depth: int) -> None:
    if depth > limits.MAX_HTML_DEPTH:
        raise DocumentError(f"it is nested deeper than the limit of {limits.MAX_HTML_DEPTH}.")


def _number(node: LexborNode, name: str) -> int:
    value = node.attributes.get(name) or ""
    return int(value) if value.isdecimal() and len(value) < 10 else 1


def _end_paragraph(blocks: list[Block], words: list[str]) -> None:
    if text := "\n".join(map(one_line, "".join(words).split("\n"))).strip():
        blocks.append(Block(text))
    words.clear()


def _is_unseen(node: LexborNode) -> bool:
    attributes = node.attributes
    return (
        node.tag in _UNSEEN
        or ("hidden" in attributes and attributes["hidden"] != "until-found")
        or attributes.get("role") in _MENU_ROLES
        or bool(re.search(r"display\s*:\s*none", attributes.get("style") or ""))
    )
