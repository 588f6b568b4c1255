"""What readers give, and the spellings that they share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

from chatcore.documents.table import Table
from chatcore.text import one_line, well_formed

MAX_SPAN = 1000  # One cell may span this many rows or columns.
# Wingdings has its boxes at these codes: empty ones first, then crossed and ticked ones.
WINGDINGS_BOXES = dict.fromkeys(b"\x6f\x70\x71\x72\xa8", "\u2610") | dict.fromkeys(
    b"\x78\xfd\xfe", "\u2612"
)
_EMPTY_BOX = "\u2610"
BOX_SYMBOLS = "\u2610\u2611\u2612\u22a0\u2327\u2705\U0001f5f7\U0001f5f9"
_TICK_BOX = re.compile(f"([{BOX_SYMBOLS}])\ufe0f? ?")


class Block(NamedTuple):
    text: str
    # Lines are list items and single rows. A sequel goes on with the last page's sentence or table.
    kind: Literal["paragraph", "heading", "line", "sequel"] = "paragraph"
    place: str = ""  # It names a place that begins here, as a heading outside a PDF does too.
    page: int = 0
    table: Table | None = None  # Its offsets count from the start of the block's text.


class Extraction(NamedTuple):
    blocks: list[Block]
    warning: str = ""
    copy: bytes = b""  # It is stored in place of the file.


def line_of(cells: Iterable[str]) -> str:
    """An empty cell keeps its column, unless no filled one follows it."""
    texts = list(map(one_line, cells))
    while texts and not texts[-1]:
        texts.pop()
    return " | ".join(texts).lstrip()


def tick_box(is_ticked: bool) -> str:
    return "[ticked]" if is_ticked else "[not ticked]"


def name_tick_boxes(text: str) -> str:
    """A small model cannot tell the symbols apart, and a search does not see them."""
    return _TICK_BOX.sub(lambda found: f"{tick_box(found[1] != _EMPTY_BOX)} ", text)


def list_item(bullet: str, blocks: list[Block]) -> list[Block]:
    if blocks and blocks[0].kind == "paragraph":
        return [Block(f"{bullet} {blocks[0].text}", "line"), *blocks[1:]]
    return blocks


def raised(before: str, superscript: str) -> str:
    """Ten cubed must not read as 103."""
    is_power = before[-1:].isdigit() and re.match(r"[-+\u2212]?\d", superscript)
    return f"^{superscript}" if is_power else superscript


def without_repeats(blocks: Iterable[Block]) -> list[Block]:
    return list({block.text: block for block in blocks}.values())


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
