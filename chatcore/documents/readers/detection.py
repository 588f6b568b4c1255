"""Finds a file's type from its content. Each reader is imported only when it is needed."""

from __future__ import annotations

import io
import re
from functools import partial
from pathlib import PurePath

from chatcore.documents.readers.blocks import Block, Extraction, clean
from chatcore.documents.readers.bundle import Bundle
from chatcore.errors import DocumentError

_SUPPORTED = (
    "Chatcore reads PDF, Office and OpenDocument files, RTF, EPUB, HTML, mail, notebooks, "
    "text of any kind, images, and ZIP archives of these."
)
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL
)
_OTHER_TYPES = {
    rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|(?s:.{257})ustar[\0 ]": (
        "an archive other than ZIP. Unpack it first"
    ),
    rb"(?s:....)ftyp(?:hei|mif1|avif)": "a HEIC or AVIF image. Save it as JPEG",
    rb"(?s:....)ftyp|ID3[\x02-\x04]|RIFF(?s:....)(?:WAVE|AVI )|OggS\0|\x1aE\xdf\xa3": "sound or video",
    rb"!BDN": "an Outlook mailbox. Save its messages as MSG or EML",
    rb"\x78\x9f\x3e\x22": "an Outlook winmail.dat. Have it sent again as HTML mail",
}
_OTHER_PACKAGES = {
    "Index/Document.iwa": "a Pages, Numbers or Keynote file. Export it as PDF",
    "visio/document.xml": "a Visio drawing. Export it as PDF",
    "FixedDocumentSequence.fdseq": "an XPS file. Print it as PDF",
    "FixedDocSeq.fdseq": "an XPS file. Print it as PDF",
}
_HTML = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|body|meta)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_ENCRYPTED = "it is an encrypted Office file. Save a copy without a password."


def extract(name: str, data: bytes, password: str) -> Extraction:
    reader = partial(_extract, password)
    return reader(name, data, Bundle(reader))


def _extract(password: str, name: str, data: bytes, bundle: Bundle) -> Extraction:
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _from_zip(data, bundle)
    # A PDF's header may follow some junk, but a text that mentions one has no cross-references.
    if data.startswith(b"%PDF-") or (b"%PDF-" in data[:1024] and b"startxref" in data[-1024:]):
        from chatcore.documents.readers.pdf import read_pdf

        return read_pdf(data, password)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return _from_compound_file(data, bundle)
    if _IMAGE.match(data):
        from chatcore.documents.readers.images import read_image

        return read_image(data)
    if re.match(rb"(?:\xef\xbb\xbf)?\s*\{\\rtf", data):
        from chatcore.documents.readers.rtf import read_rtf

        return Extraction(read_rtf(data.removeprefix(b"\xef\xbb\xbf").lstrip()))
    for signature, kind in _OTHER_TYPES.items():
        if re.match(signature, data):
            raise DocumentError(f"it is {kind}. {_SUPPORTED}")
    suffix = PurePath(name).suffix.lower()
    if re.match(rb"(?:\xef\xbb\xbf)?\s*(?:From |[\w-]+:)", data):
        from chatcore.documents.readers.mail import is_mail, read_mail

        if is_mail(suffix, data):
            return read_mail(data, bundle)
    return _from_text(suffix, data)


def _from_zip(data: bytes, bundle: Bundle) -> Extraction:
    from chatcore.documents.readers import epub, opendocument, word
    from chatcore.documents.readers.archive import Archive

    archive = Archive(data)
    main = next(iter(archive.related("", "officeDocument").values()), "")
    if "META-INF/container.xml" in archive:
        return epub.read_epub(archive)
    if "content.xml" in archive:
        opendocument.refuse_encrypted(archive)
        return opendocument.read_opendocument(archive)
    if "encrypted-package" in archive:
        raise DocumentError("it is encrypted. Save a copy without a password.")
    match main.partition("/")[0]:
        case "word":
            return word.read_word(archive, main)
        case "ppt":
            from chatcore.documents.readers.slides import read_slides

            return read_slides(data)
        case "xl":
            from chatcore.documents.readers import excel, excel_binary

            read = excel_binary.read_xlsb if main.endswith(".bin") else excel.read_xlsx
            return read(archive, main, data)
    for part, kind in _OTHER_PACKAGES.items():
        if part in archive:
            raise DocumentError(f"it is {kind}.")
    if "[Content_Types].xml" in archive:
        raise DocumentError("it is a damaged Office file, or one of an unknown kind.")
    found = bundle.read([(name, partial(archive.read, name)) for name in archive.user_files()])
    if not found.blocks:
        raise DocumentError(f"it is a ZIP archive with no document. {found.warning}".strip())
    return found


def _from_compound_file(data: bytes, bundle: Bundle) -> Extraction:
    """Only the streams at the top count, since an attached or embedded file brings its own."""
    from olefile import OleFileIO

    from chatcore.documents.readers.libreoffice import convert

    ole = OleFileIO(io.BytesIO(data))
    if ole.exists("EncryptedPackage") or ole.exists("EncryptedSummary"):
        raise DocumentError(_ENCRYPTED)
    if ole.exists("__properties_version1.0"):
        from chatcore.documents.readers.outlook import read_msg

        return read_msg(ole, bundle)
    if ole.exists("WordDocument"):
        if ole.openstream("WordDocument").read(12)[11] & 1:  # This is the header's fEncrypted.
            raise DocumentError(_ENCRYPTED)
        return _from_zip(convert(data, "doc"), bundle)
    if ole.exists("PowerPoint Document"):
        return _from_zip(convert(data, "ppt"), bundle)
    if ole.exists("Workbook") or ole.exists("Book"):
        from chatcore.documents.readers.excel_97 import read_xls

        return read_xls(data)
    raise DocumentError(
        f"it is a Windows compound file, but none of Word, Excel, PowerPoint or Outlook. {_SUPPORTED}"
    )


def _from_text(suffix: str, data: bytes) -> Extraction:
    """The name only settles what content cannot: HTML fragments and Markdown are any text."""
    from chatcore.documents.readers.plain_text import decode_text

    decoded = decode_text(data)
    if decoded is None:
        raise DocumentError(
            f"its type is unknown: it is not text in any known encoding. {_SUPPORTED}"
        )
    text, guess = decoded
    if _HTML.match(text[:100_000]) or (suffix in (".html", ".htm", ".xls") and "</" in text):
        from chatcore.documents.readers.html import declared_text, html_blocks

        declared = declared_text(data) if guess else None
        found, guess = Extraction(html_blocks(declared or text)), None if declared else guess
    else:
        found = _from_plain_text(suffix, text)
    warning = f"It is not UTF-8, and was read as {guess}." if guess else ""
    return found._replace(warning=f"{warning} {found.warning}".strip())


def _from_plain_text(suffix: str, text: str) -> Extraction:
    from chatcore.documents.readers.plain_text import text_blocks
    from chatcore.documents.readers.text_tables import delimited_table, looks_delimited

    if text.lstrip("\ufeff \r\n\t").startswith("{") and '"nbformat"' in text:
        from chatcore.documents.readers.notebook import notebook_blocks

        if (blocks := notebook_blocks(text.lstrip("\ufeff"))) is not None:
            return Extraction(blocks)
    is_named_table = suffix in (".csv", ".tsv")
    if is_named_table or (suffix in ("", ".txt", ".dat", ".tab", ".xls") and looks_delimited(text)):
        try:
            if table := delimited_table(text := clean(text)):
                return Extraction([Block(text, table=table)])
        except DocumentError as error:
            if is_named_table:
                return Extraction([Block(text)], f"Its columns cannot be told apart {error}")
    return Extraction(text_blocks(text, may_be_markdown=suffix in ("", ".md", ".markdown", ".txt")))
