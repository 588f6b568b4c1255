"""A ZIP archive, such as an Office, OpenDocument or EPUB document, and the XML in it."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from lxml import etree

from chatcore.documents import limits
from chatcore.errors import DocumentError
from chatcore.sizes import format_size

Element = Any
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|~\$|__MACOSX/|Thumbs\.db$|desktop\.ini$)|/$")


class Archive:
    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        entries = self._zip.infolist()
        if len(entries) > limits.MAX_ARCHIVE_ENTRIES:
            raise DocumentError(
                f"it holds more than the limit of {limits.MAX_ARCHIVE_ENTRIES:,} files."
            )
        if sum(entry.file_size for entry in entries) > limits.MAX_UNPACKED_BYTES:
            limit = format_size(limits.MAX_UNPACKED_BYTES)
            raise DocumentError(f"unpacked, it is larger than the limit of {limit}.")
        if any(entry.flag_bits & 1 for entry in entries):
            raise DocumentError("it is an encrypted ZIP archive. Unpack it first.")
        self._spelt = {entry.filename.replace("\\", "/"): entry for entry in entries}
        # An Office file's parts ignore case, but two files of a user's may differ in nothing else.
        self._entries = {name.lower(): entry for name, entry in self._spelt.items()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._entries

    def user_files(self) -> list[str]:
        """List the files in the order of a file manager, without those that it hides."""
        return sorted(
            (name for name in self._spelt if not _HIDDEN.search(name)),
            key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()),
        )

    def size_of(self, name: str) -> int:
        return self._spelt[name].file_size

    def read(self, name: str) -> bytes:
        if name not in self:
            raise DocumentError(f"it is damaged: its part {name} is missing.")
        return self._zip.read(self._spelt.get(name) or self._entries[name.lower()])

    def xml(self, name: str) -> Element:
        return parse_xml(self.read(name))

    def related(self, part: str, kind: str) -> dict[str, str]:
        """By id, the parts that an Office file's `part` refers to as that kind."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        targets = {
            link.get("Id"): resolve(part, link.get("Target", ""))
            for link in (self.xml(listing) if listing in self else ())
            if link.get("Type", "").endswith(f"/{kind}")
        }
        return {key: target for key, target in targets.items() if target in self}


def resolve(base: str, target: str) -> str:
    path = posixpath.join(posixpath.dirname(base), unquote(target.partition("#")[0]))
    return posixpath.normpath(path).lstrip("/")


def parse_xml(data: bytes) -> Element:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        return etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        if "depth" in str(error):
            raise DocumentError(
                f"it is nested deeper than the limit of {limits.MAX_XML_DEPTH}."
            ) from error
        raise


def tag(element: Element) -> str:
    """Drop the tag's namespace, which differs between versions of a format."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def attribute(element: Element | None, name: str, default: str = "") -> str:
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), default)


def find(element: Element | None, *path: str) -> Element | None:
    return None if element is None else element.find("/".join(f"{{*}}{name}" for name in path))


def find_all(element: Element | None, name: str) -> Iterator[Element]:
    """Find the elements of that name at any depth."""
    return iter(()) if element is None else element.iter(f"{{*}}{name}")
