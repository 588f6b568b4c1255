"""EPUB: the chapters in their reading order."""

from __future__ import annotations

import re

from chatcore.documents.readers.archive import Archive, attribute, find_all, resolve
from chatcore.documents.readers.blocks import Extraction
from chatcore.documents.readers.html import html_blocks
from chatcore.documents.readers.plain_text import decode_text
from chatcore.errors import DocumentError

_ENCRYPTION = "META-INF/encryption.xml"
# To an HTML parser, XHTML's <title/> or <script/> would swallow the rest of the chapter.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-zA-Z][\w:-]*+)([^<>]*)/>")


def read_epub(archive: Archive) -> Extraction:
    container = archive.xml("META-INF/container.xml")
    path = attribute(next(find_all(container, "rootfile"), None), "full-path")
    package = archive.xml(path)
    files = {
        item.get("id"): resolve(path, item.get("href", "")) for item in find_all(package, "item")
    }
    chapters = [files.get(entry.get("idref"), "") for entry in find_all(package, "itemref")]
    locked = find_all(
        archive.xml(_ENCRYPTION) if _ENCRYPTION in archive else None, "CipherReference"
    )
    if {resolve("", entry.get("URI", "")) for entry in locked} & set(chapters):
        raise DocumentError("it is encrypted for copy protection (DRM).")
    blocks, missing = [], 0
    for chapter in dict.fromkeys(chapters):
        if decoded := chapter in archive and decode_text(archive.read(chapter)):
            blocks += html_blocks(_SELF_CLOSED.sub(r"<\1\2></\1>", decoded[0]), has_title=False)
        else:
            missing += 1
    return Extraction(
        blocks, f"{missing} of its chapters are missing or not text." if missing else ""
    )
