"""Extracts a PDF's text in a process of its own: PDFium is not thread-safe, and can crash."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys

from chatcore.errors import DocumentError

TIME_LIMIT_SECONDS = 120


def read_pages(data: bytes) -> list[str]:
    command = [sys.executable, "-P", "-m", __name__]
    try:
        worker = subprocess.run(
            command, input=data, capture_output=True, timeout=TIME_LIMIT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise DocumentError(f"the PDF took more than {TIME_LIMIT_SECONDS} seconds.") from error
    result = (
        json.loads(worker.stdout) if worker.returncode == 0 else {"error": "the PDF is damaged."}
    )
    if "error" in result:
        raise DocumentError(result["error"])
    return list(result["pages"])


def _extract(data: bytes) -> dict[str, object]:
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code != pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise
        return {"error": "the PDF is encrypted and needs a password. Save a copy without one."}
    has_forms = pdf.get_formtype() != pypdfium2.raw.FORMTYPE_NONE
    if has_forms:
        pdf.init_forms()
    pages = []
    for index in range(len(pdf)):
        if has_forms:
            # This makes the fields' values part of the page, from its next loading on.
            with contextlib.closing(pdf[index]) as page:
                pypdfium2.raw.FPDFPage_Flatten(page, pypdfium2.raw.FLAT_NORMALDISPLAY)
        with contextlib.closing(pdf[index]) as page:
            pages.append(page.get_textpage().get_text_range())
    return {"pages": _mend_hyphens(pages)}


def _mend_hyphens(pages: list[str]) -> list[str]:
    """PDFium marks a hyphen at a line's end. It stays where it seems to belong to the word."""
    compounds = set(re.findall(r"(?=\b(\w+-\w+))", " ".join(pages).lower()))

    def mend(match: re.Match[str]) -> str:
        left, right = match.groups()
        is_plain = left[-1].islower() and right[0].islower()
        return left if is_plain and f"{left}-{right}".lower() not in compounds else f"{left}-"

    return [re.sub(r"\b(\w+)\ufffe(?=(\w+))", mend, page) for page in pages]


if __name__ == "__main__":
    json.dump(_extract(sys.stdin.buffer.read()), sys.stdout)
