"""The pages' scripts, styles and icons, and the address that they are served from."""

from __future__ import annotations

import hashlib
from pathlib import Path

FOLDER = Path(__file__).with_name("static")


def read_static(name: str) -> str:
    return (FOLDER / name).read_text("utf-8")


def address_of(folder: Path) -> str:
    """It changes with any file, since a browser would otherwise run cached scripts after an update."""
    content = b"".join(path.read_bytes() for path in sorted(folder.iterdir()))
    return f"page/static/{hashlib.sha256(content).hexdigest()[:12]}"


STATIC = address_of(FOLDER)
