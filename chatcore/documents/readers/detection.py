"""Finds a file's type from its content. Each reader is imported only when it is needed."""

from __future__ import annotations

import re
from pathlib import PurePath

from chatcore.documents.readers.blocks import Extraction
from chatcore.errors import DocumentError

_SUPPORTED = "Chatcore reads PDF, DOCX, PPTX, XLSX, ODT, EPUB, HTML, text of any kind, and images."
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL
)
_OTHER_TYPES = {
    rb"\{\\rtf": "an RTF file. Save it as DOCX or PDF",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY": "an archive. Unpack it first",
    rb"(?s:....)ftyp(?:hei|mif1|avif)": "a HEIC or AVIF image. Save it as JPEG",
    rb"(?s:....)ftyp|ID3[\x02-\x04]|RIFF(?s:....)(?:WAVE|AVI )|OggS\0|\x1aE\xdf\xa3": "sound or video",
}
_HTML = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|body|meta)[\s>]",
    re.IGNORECASE | re.DOTALL,
)


def extract(name: str, data: bytes, password: str) -> Extraction:
    # A PDF's header may follow some junk, but a text that mentions one has no cross-references.
    if data.startswith(b"%PDF-") or (b"%PDF-" in data[:1024] and b"startxref" in data[-1024:]):
        from chatcore.documents.readers.pdf import read_pdf

        return read_pdf(data, password)
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _from_zip(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return _from_compound_file(data)
    if _IMAGE.match(data):
        from chatcore.documents.readers.ocr import read_image

        return read_image(data)
    for signature, kind in _OTHER_TYPES.items():
        if re.match(signature, data):
            raise DocumentError(f"it is {kind}. {_SUPPORTED}")
    return _from_text(PurePath(name).suffix.lower(), data)


def _from_zip(data: bytes) -> Extraction:
    from chatcore.documents.readers import epub, opendocument, sheets, slides, word
    from chatcore.documents.readers.archive import Archive

    archive = Archive(data)
    media_type = archive.read("mimetype") if "mimetype" in archive else b""
    main = next(iter(archive.related("", "officeDocument").values()), "")
    if "META-INF/container.xml" in archive:
        return epub.read_epub(archive)
    if "content.xml" in archive:
        opendocument.refuse_encrypted(archive)
        is_sheets = b"spreadsheet" in media_type
        return sheets.read_sheets(data) if is_sheets else opendocument.read_opendocument(archive)
    if "encrypted-package" in archive:
        raise DocumentError("it is encrypted. Save a copy without a password.")
    match main.partition("/")[0]:
        case "word":
            return word.read_word(archive, main)
        case "ppt":
            return slides.read_slides(data)
        case "xl":
            return sheets.read_sheets(data)
    raise DocumentError(f"it is a ZIP archive, but no document. Unpack it first. {_SUPPORTED}")


def _from_compound_file(data: bytes) -> Extraction:
    def has_stream(name: str) -> bool:
        return f"{name}\0".encode("utf-16-le") in data

    if has_stream("EncryptedPackage"):
        raise DocumentError("it is an encrypted Office file. Save a copy without a password.")
    if has_stream("Workbook") and not (has_stream("WordDocument") or has_stream("Current User")):
        from chatcore.documents.readers.sheets import read_sheets

        return read_sheets(data)
    raise DocumentError("it is an old Office file. Save it as DOCX, PPTX or PDF.")


def _from_text(suffix: str, data: bytes) -> Extraction:
    """The name only settles what content cannot: HTML fragments and Markdown are any text."""
    from chatcore.documents.readers.plain_text import decode_text, text_blocks

    decoded = decode_text(data)
    if decoded is None:
        raise DocumentError(
            f"its type is unknown: it is not text in any known encoding. {_SUPPORTED}"
        )
    text, guess = decoded
    if _HTML.match(text[:100_000]) or (suffix in (".html", ".htm") and "</" in text):
        from chatcore.documents.readers.html import declared_text, html_blocks

        declared = declared_text(data) if guess else None
        blocks, guess = html_blocks(declared or text), None if declared else guess
    else:
        blocks = text_blocks(text, may_be_markdown=suffix in ("", ".md", ".markdown", ".txt"))
    return Extraction(blocks, f"It is not UTF-8, and was read as {guess}." if guess else "")
