"""HTML: what a reader would see, without the site's menus."""

from __future__ import annotations

import re
from itertools import takewhile

from selectolax.lexbor import LexborHTMLParser, LexborNode

from chatcore.documents import limits
from chatcore.documents.readers.blocks import (
    MAX_SPAN,
    Block,
    list_item,
    name_tick_boxes,
    raised,
    tick_box,
)
from chatcore.documents.readers.tables import RichCell, rich_table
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
    for node in parent.iter(include_text=True):
        if node.is_text_node:
            words.append(re.sub(r"\s+", " ", node.text_content or ""))
        elif not node.is_element_node or _is_unseen(node):
            continue
        elif node.tag == "br":
            words.append("\n")
        elif node.tag == "sup" and (text := node.text()) != raised("".join(words[-1:]), text):
            words.append(f"^{text}")
        elif node.tag == "input" and node.attributes.get("type") in ("checkbox", "radio"):
            words.append(f" {tick_box('checked' in node.attributes)} " if _is_choice(node) else "")
        elif node.tag in _BLOCKS:
            _end_paragraph(blocks, words)
            number += node.tag == "li"
            blocks += _element(node, depth + 1, f"{number}." if parent.tag == "ol" else "-")
        else:
            _walk(node, depth + 1, blocks, words)


def _element(node: LexborNode, depth: int, bullet: str) -> list[Block]:
    if node.tag == "pre":
        return [Block(_preformatted(node, depth))]
    if node.tag == "table":
        return _table(node, depth)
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


def _table(table: LexborNode, depth: int) -> list[Block]:
    captions: list[Block] = []
    rows: list[list[RichCell]] = []
    are_headers: list[bool] = []
    # A footer may be written before the body, but is shown below it.
    for group in sorted(_shown_children(table), key=lambda group: group.tag == "tfoot"):
        if group.tag == "caption":
            captions += _blocks(group, depth + 1)
            continue
        covered: dict[int, int] = {}
        for row in _shown_children(group):
            cells = [cell for cell in _shown_children(row) if cell.tag in ("td", "th")]
            rows.append(_cells(cells, depth + 2, covered))
            are_headers.append(group.tag == "thead" or all(cell.tag == "th" for cell in cells))
    blocks = rich_table(rows, len(list(takewhile(bool, are_headers))))
    if captions and blocks and blocks[-1].table:
        blocks[-1].table.caption = one_line(" ".join(block.text for block in captions))
    return captions + blocks


def _cells(nodes: list[LexborNode], depth: int, covered: dict[int, int]) -> list[RichCell]:
    """Add the cells that others span. `covered` says, by column, how many more rows one fills."""
    cells: list[RichCell] = []
    for node in nodes:
        while covered.get(len(cells), 0) > 0:
            cells.append(RichCell([]))
        width, height = max(1, min(_number(node, "colspan"), MAX_SPAN)), _number(node, "rowspan")
        for index in range(width):
            covered[len(cells)] = height
            blocks = [] if index else _blocks(node, depth + 1)
            cells.append(RichCell([]) if index else RichCell(blocks, width, height))
    for column in covered:
        covered[column] -= 1
    return cells


def _shown_children(parent: LexborNode) -> list[LexborNode]:
    return [node for node in parent.iter() if node.is_element_node and not _is_unseen(node)]


def _is_choice(box: LexborNode) -> bool:
    """Sites also use tick boxes that nobody sees, to open their menus."""
    return box.attributes.get("role") != "button"


def _require_depth(depth: int) -> None:
    if depth > limits.MAX_HTML_DEPTH:
        raise DocumentError(f"it is nested deeper than the limit of {limits.MAX_HTML_DEPTH}.")


def _number(node: LexborNode, name: str) -> int:
    value = node.attributes.get(name) or ""
    return int(value) if value.isdecimal() and len(value) < 10 else 1


def _end_paragraph(blocks: list[Block], words: list[str]) -> None:
    if text := "\n".join(map(one_line, "".join(words).split("\n"))).strip():
        blocks.append(Block(name_tick_boxes(text).rstrip()))
    words.clear()


def _is_unseen(node: LexborNode) -> bool:
    attributes = node.attributes
    return (
        node.tag in _UNSEEN
        or ("hidden" in attributes and attributes["hidden"] != "until-found")
        or attributes.get("role") in _MENU_ROLES
        or bool(re.search(r"display\s*:\s*none", attributes.get("style") or ""))
    )
