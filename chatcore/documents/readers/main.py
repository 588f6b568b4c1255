"""The worker process; see ../worker.py."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from chatcore.documents import limits
from chatcore.documents.readers import ocr
from chatcore.documents.readers.blocks import join_blocks
from chatcore.documents.readers.detection import extract
from chatcore.errors import DocumentError, PasswordError
from chatcore.text import one_line


def _do(request: dict[str, Any], data: bytes) -> tuple[dict[str, object], bytes]:
    if request["job"] == "render":
        from chatcore.documents.readers.pdf_picture import render

        jpeg, top = render(data, request["page"], request["before"], request["quote"])
        return {"top": top}, jpeg
    found = extract(request["name"], data, request["password"])
    text, places = join_blocks(found.blocks)
    if not text:
        raise DocumentError("it is empty: there is no text in it.")
    return {"text": text, "places": places, "warning": found.warning}, found.copy


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # Answers come first.
    sys.setrecursionlimit(5 * limits.MAX_HTML_DEPTH)
    # Libraries may print, so the answer has a descriptor of its own.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        ocr.on_page.append(lambda: os.write(output.fileno(), b"\n"))
        request = json.loads(sys.stdin.buffer.readline())
        try:
            result, attachment = _do(request, sys.stdin.buffer.read())
        except Exception as error:  # Each parser has its own kinds.
            detail = one_line(str(error))[:200] or type(error).__name__
            cause = str(error) if isinstance(error, DocumentError) else f"it is damaged ({detail})."
            result = {"error": cause, "needs_password": isinstance(error, PasswordError)}
            attachment = b""
        output.writelines([json.dumps(result).encode(), b"\n", attachment])


if __name__ == "__main__":
    main()
