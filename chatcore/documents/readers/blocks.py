"""What readers give, and how it becomes one text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

from chatcore.text import one_line, well_formed

MAX_SPAN = 1000  # One cell may span this many rows or columns.
_MAX_LABEL_CHARACTERS = 80
# Past this, a table only lays a page out.
_MAX_CELL_CHARACTERS = 1000


class Block(NamedTuple):
    text: str
    kind: Literal["paragraph", "heading", "line"] = "paragraph"  # Lines: list items and rows
    place: str = ""  # It names a place that begins here, as a heading does too.
    page: int = 0


class Extraction(NamedTuple):
    blocks: list[Block]
    warning: str = ""
    copy: bytes = b""  # It is stored in place of the file.


def row(cells: list[list[Block]]) -> list[Block]:
    """Make a row one line, so that it is found and quoted whole."""
    texts = [one_line(" ".join(block.text for block in cell)) for cell in cells]
    if any(len(text) > _MAX_CELL_CHARACTERS for text in texts):
        return [block for cell in cells for block in cell]
    return [line_of(texts)]


def line_of(cells: Iterable[str]) -> Block:
    """An empty cell keeps its place, unless many run together, as in a form."""
    text = " | ".join(map(one_line, cells)).rstrip(" |")
    return Block(re.sub(r"(?:\s*\|){7,}", " |", text).strip() if text.strip(" |") else "", "line")


def list_item(bullet: str, blocks: list[Block]) -> list[Block]:
    if blocks and blocks[0].kind == "paragraph":
        return [Block(f"{bullet} {blocks[0].text}", "line"), *blocks[1:]]
    return blocks


def raised(before: str, superscript: str) -> str:
    """Ten cubed must not read as 103."""
    is_power = before[-1:].isdigit() and re.match(r"[-+\u2212]?\d", superscript)
    return f"^{superscript}" if is_power else superscript


def without_repeats(blocks: Iterable[Block]) -> list[Block]:
    return list(dict.fromkeys(blocks))


def join_blocks(blocks: list[Block]) -> tuple[str, list[tuple[int, str, int]]]:
    """The text, and its places as (start, label, page)."""
    parts: list[str] = []
    places: list[tuple[int, str, int]] = []
    length, previous = 0, ""
    pending: tuple[str, int] | None = None
    for block in blocks:
        text = clean(block.text)
        if label := one_line(clean(block.place) or (text if block.kind == "heading" else "")):
            pending = label[:_MAX_LABEL_CHARACTERS], block.page
        if not text:
            continue
        gap = "" if not parts else "\n" if block.kind == previous == "line" else "\n\n"
        if pending:
            places.append((length + len(gap), *pending))
        parts.append(gap + (f"# {one_line(text)}" if block.kind == "heading" else text))
        length, previous, pending = length + len(parts[-1]), block.kind, None
    return "".join(parts), places


def clean(text: str) -> str:
    """The same words give the same text, and so the same cache, however the file was saved."""
    text = re.sub(r"\r\n?|[\f\v\u2028\u2029]", "\n", text)
    text = re.sub(r"\x1b\[[\d;]*[mK]", "", text)  # A terminal's colours, as in saved logs
    text = re.sub(r"[\x00-\x08\x0e-\x1f\x7f\xad\u2060\ufeff\ufffe\uffff]", "", text)
    # Ligatures, and the forms that Arabic letters take in print
    text = re.sub(
        r"[\ufb00-\ufdcf\ufe70-\ufefc]+",
        lambda found: unicodedata.normalize("NFKC", found[0]),
        text,
    )
    return unicodedata.normalize("NFC", well_formed(text)).rstrip().lstrip("\n")
