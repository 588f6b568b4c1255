"""Text, Markdown, CSV, JSON and source code: kept as written, once the encoding is found."""

from __future__ import annotations

import codecs
import re

from charset_normalizer import from_bytes

from chatcore.documents.readers.blocks import Block, clean

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Left to all that it knows, the detector often prefers a rare DOS or Mac code page.
_COMMON = [
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "koi8_r"),
    *("gb18030", "big5", "cp932", "euc_jp", "cp949", "utf_16_le", "utf_16_be"),
]
_HEADING_OR_FENCE = re.compile(
    r"^ {0,3}(?P<fence>```+|~~~+)"
    r"|(?:\A|\n[ \t]*+\n)"
    r"(?P<heading>#{1,6} +(?P<hashed>\S.*)|(?P<underlined>\w.*)\n(?:===+|---+) *$)",
    re.MULTILINE,
)


def decode_text(data: bytes) -> tuple[str, str | None] | None:
    """The text and, if that had to be guessed, its encoding. None where the bytes are not text."""
    encoding = find_encoding(data)
    if encoding is None:
        return None
    return data.decode(encoding, "replace"), None if encoding in _MARKS.values() else encoding


def find_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    if _is_utf8(data.decode("utf-8", "surrogateescape")):
        return "utf-8"
    if _is_western(data.decode("cp1252", "replace")):
        return "cp1252"
    best = from_bytes(data, cp_isolation=_COMMON).best()
    return best.encoding if best else None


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
            blocks.append(Block(text[start : found.start()], place=place))
            start = found.start("heading")
            place = _label(found["hashed"] or found["underlined"])
    return [*blocks, Block(text[start:], place=place)]


def _label(heading: str) -> str:
    """Without emphasis, or closing hashes. Those follow a space, unlike the one in C#."""
    words = heading.split()
    return " ".join(words if words[-1].strip("#") else words[:-1]).strip(" *_")


def _is_utf8(text: str) -> bool:
    """Tolerates a few damaged bytes among many sound characters."""
    damaged = len(text) - len(text.encode("utf-8", "ignore").decode())
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return not _looks_binary(text) and damaged <= non_ascii // 5


def _is_western(text: str) -> bool:
    """The detector cannot tell the Latin code pages apart by a few accents, so the commonest wins.

    Other scripts read as Windows-1252 show long runs of accents, or symbols inside words.
    """
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    oddities = re.findall(r"[^\x00-\x7f]{4}|\w[¹³¿¥£¾ðýþøìŸ\ufffd]\w", text)
    return not _looks_binary(text) and len(oddities) <= max(non_ascii // 30, len(text) // 200)


def _looks_binary(text: str) -> bool:
    sample = text[:100_000]
    return len(re.findall(r"[\x00-\x08\x0e-\x19]", sample)) > max(2, len(sample) // 50)
