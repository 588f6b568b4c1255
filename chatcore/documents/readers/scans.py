"""Keeps account of a file's pages that went through OCR, to tell the user of them."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

from chatcore.documents.readers import ocr, progress
from chatcore.errors import DocumentError

if TYPE_CHECKING:
    from PIL.Image import Image


class Scans:
    def __init__(self, num_pages: int) -> None:
        self._num_pages = num_pages
        self.unread: list[int] = []
        self._recognised: list[int] = []
        self._illegible: list[int] = []

    def recognise(self, image: Image, number: int) -> ocr.Scan:
        progress.report(f"OCR, page {number:,} of {self._num_pages:,}")
        return ocr.recognise(image)

    def note(self, scan: ocr.Scan, number: int) -> None:
        self._recognised += [number] if scan.lines else []
        self._illegible += [number] if scan.has_illegible_lines else []

    def refusal(self) -> DocumentError:
        if self._illegible:
            return DocumentError(f"its writing cannot be read. {ocr.SCRIPTS}")
        pages = name_pages(self.unread or list(range(1, self._num_pages + 1)))
        return DocumentError(f"there is no text on {pages}, which may be scanned.{_advice()}")

    def warning(self) -> str:
        unread = [number for number in self.unread if number not in self._illegible]
        templates = [
            (unread, f"No text on {{}}, which may be scanned.{_advice()}"),
            (self._recognised, f"The text of {{}} was read {ocr.CAUTION}"),
            (self._illegible, f"Writing on {{}} is left out. {ocr.SCRIPTS}"),
        ]
        return " ".join(text.format(name_pages(pages)) for pages, text in templates if pages)


def _advice() -> str:
    return "" if ocr.is_installed() else f" {ocr.ADVICE}"


def name_pages(numbers: list[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"page {listed}" if len(numbers) == 1 else f"pages {listed}"
