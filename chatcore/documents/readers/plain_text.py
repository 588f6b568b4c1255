"""Text, Markdown, CSV, JSON and source code: kept as written, once the encoding is found."""

from __future__ import annotations

import codecs
import re

import chardet

from chatcore.documents.readers.blocks import Block, clean

# Left to all that it knows, the detector often prefers a rare DOS or Mac code page.
_COMMON = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 "
    "cp1255 cp1256 koi8-r gb18030 big5 cp932 euc-jp cp949"
)
_HEADING_OR_FENCE = re.compile(
    r"^ {0,3}(?P<fence>```+|~~~+)"
    r"|(?:\A|\n[ \t]*+\n)"
    r"(?P<heading>#{1,6} +(?P<hashed>\S.*)|(?P<underlined>\w.*)\n(?:===+|---+) *$)",
    re.MULTILINE,
)


def decode_text(data: bytes) -> tuple[str, str | None] | None:
    """Return the text and, unless it is Unicode, its encoding. None means that it is no text."""
    if not (encoding := find_encoding(data)):
        return None
    return data.decode(encoding, "replace"), None if encoding[:3] in ("utf", "asc") else encoding


def find_encoding(data: bytes) -> str | None:
    """A mark is believed even before damaged text, where the detector would guess on."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    # A log's colour codes, or a stray NUL in a short text, would make it count as binary.
    plain = data.replace(b"\x1b", b" ").replace(b"\0", b" ", 1)
    return chardet.detect(
        plain, max_bytes=len(plain) or 1, include_encodings=_COMMON.split(), compat_names=False
    )["encoding"]


def text_blocks(text: str, may_be_markdown: bool) -> list[Block]:
    """Cut before each Markdown heading that follows an empty line. Only that gap may change."""
    text, blocks, start, place = clean(text), [], 0, ""
    open_fence = ""
    for found in _HEADING_OR_FENCE.finditer(text) if may_be_markdown else ():
        fence = found["fence"] or ""
        if open_fence:
            open_fence = "" if fence.startswith(open_fence) else open_fence
        elif fence:
            open_fence = fence
        else:
            blocks += _with_tables(text[start : found.start()], place)
            start = found.start("heading")
            place = _label(found["hashed"] or found["underlined"])
    rest = text[start:]
    return [*blocks, *(_with_tables(rest, place) if may_be_markdown else [Block(rest)])]


def _with_tables(text: str, place: str) -> list[Block]:
    """Give each table a block of its own. Only the gaps around it may change."""
    if "|" not in text:
        return [Block(text, place=place)]
    from chatcore.documents.readers.text_tables import markdown_tables

    blocks, done = [Block("", place=place)], 0
    for start, end, table in markdown_tables(text):
        blocks += [Block(text[done:start]), Block(text[start:end], table=table)]
        done = end
    return [*blocks, Block(text[done:].lstrip(" "))]


def _label(heading: str) -> str:
    """Drop emphasis and closing hashes. Those follow a space, unlike the one in C#."""
    words = heading.split()
    return " ".join(words if words[-1].strip("#") else words[:-1]).strip(" *_")
