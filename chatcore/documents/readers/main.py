"""The worker process; see ../worker.py."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from chatcore.documents import limits
from chatcore.documents.readers import progress
from chatcore.documents.readers.bundle import describe_failure
from chatcore.documents.readers.detection import extract
from chatcore.documents.readers.joining import join_blocks
from chatcore.errors import DocumentError, PasswordError
from chatcore.text import well_formed


def _do(request: dict[str, Any], data: bytes) -> tuple[dict[str, object], bytes]:
    if request["job"] == "render":
        from chatcore.documents.readers.pdf_picture import render

        jpeg, top = render(data, request["page"], request["before"], request["quote"])
        return {"top": top}, jpeg
    found = extract(request["name"], data, request["password"])
    text, places, headings, tables = join_blocks(found.blocks)
    if not text:
        raise DocumentError(f"it is empty: there is no text in it. {found.warning}".strip())
    structure = {"headings": headings, "tables": [table.to_json() for table in tables]}
    result = {"text": text, "places": places, "structure": structure}
    return result | {"warning": well_formed(found.warning)}, found.copy


def main() -> None:
    # Answers come first.
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(10)
    sys.setrecursionlimit(5 * limits.MAX_HTML_DEPTH)
    request = json.loads(sys.stdin.buffer.readline())
    # Libraries may print, so the answer has a descriptor of its own.
    with (
        os.fdopen(os.dup(1), "wb") as output,
        Path(request["progress"]).open("a", buffering=1, encoding="utf-8") as steps,
    ):
        os.dup2(2, 1)
        progress.listeners.append(lambda step: print(step, file=steps))
        try:
            result, attachment = _do(request, sys.stdin.buffer.read())
        except Exception as error:  # Each parser has its own kinds.
            cause, attachment = well_formed(describe_failure(error)), b""
            result = {"error": cause, "needs_password": isinstance(error, PasswordError)}
        output.writelines([json.dumps(result).encode(), b"\n", attachment])
    # Whoever started this process may have been killed, and would then leave the folder behind.
    shutil.rmtree(Path(request["progress"]).parent, ignore_errors=True)


if __name__ == "__main__":
    main()
