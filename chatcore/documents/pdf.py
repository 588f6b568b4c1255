"""Extracts a PDF's text in a process of its own: PDFium is not thread-safe, and can crash."""

from __future__ import annotations

import json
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
    return {"pages": [page.get_textpage().get_text_range() for page in pdf]}


if __name__ == "__main__":
    json.dump(_extract(sys.stdin.buffer.read()), sys.stdout)
