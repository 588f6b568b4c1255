"""Reads a file of any supported type, which is told from its content."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from chatcore.documents.pdf import read_pages
from chatcore.documents.plain_text import decode_text
from chatcore.errors import DocumentError
from chatcore.sizes import format_size
from chatcore.text import well_formed

MAX_FILE_BYTES = 200_000_000
_SUPPORTED = "Chatcore reads PDF, text and Markdown files."
_OTHER_TYPES = {
    b"PK\x03\x04": "a ZIP archive or an Office, OpenDocument or EPUB file",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"{\\rtf": "an RTF file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"GIF89a": "an image",
}


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    data: bytes = b""  # The file
    warning: str = ""  # What the text leaves out, or may have got wrong


def read_document(path: Path) -> Document:
    try:
        data = _read_bytes(path)
        text, warning = _read_pdf(data) if _is_pdf(data) else _read_text(data)
    except DocumentError as error:
        raise DocumentError(f"{path.name} cannot be read: {error}") from error
    return Document(well_formed(path.name), text, data, warning)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"{error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(f"it is larger than the limit of {format_size(MAX_FILE_BYTES)}.")
    return data


def _is_pdf(data: bytes) -> bool:
    # The header may follow some junk, but a text that merely mentions one has no cross-references.
    return data.startswith(b"%PDF-") or (b"%PDF-" in data[:1024] and b"startxref" in data[-1024:])


def _read_pdf(data: bytes) -> tuple[str, str]:
    pages = [_clean(page) for page in read_pages(data)]
    if not any(pages):
        raise DocumentError("it has no text. It may be scanned, and needs OCR first.")
    blank = [str(number) for number, page in enumerate(pages, 1) if not page]
    label = "page" if len(blank) == 1 else "pages"
    warning = f"No text on {label} {', '.join(blank)}, which may be scanned." if blank else ""
    return "\n\n".join(filter(None, pages)), warning


def _read_text(data: bytes) -> tuple[str, str]:
    for signature, kind in _OTHER_TYPES.items():
        if data.startswith(signature):
            raise DocumentError(f"it is {kind}. {_SUPPORTED}")
    decoded = decode_text(data)
    if decoded is None:
        raise DocumentError(f"it is not text in any known encoding. {_SUPPORTED}")
    text, guess = _clean(decoded[0]), decoded[1]
    if not text:
        raise DocumentError("it is empty.")
    return text, f"It is not UTF-8, and was read as {guess}." if guess else ""


def _clean(text: str) -> str:
    """The same words give the same text, and so the same cache, however the file was saved."""
    text = re.sub(r"\r\n?|\f", "\n", text)
    text = re.sub(r"\x1b\[[\d;]*[mK]", "", text)  # A terminal's colours, as in saved logs
    text = re.sub(r"[\x00-\x08\x0e-\x1f\x7f\ufeff\ufffe\uffff]", "", text)
    return unicodedata.normalize("NFC", well_formed(text)).rstrip().lstrip("\n")
