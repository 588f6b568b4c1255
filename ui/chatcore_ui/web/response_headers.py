"""HTTP headers for what belongs to one user."""

import re
from urllib.parse import quote

PRIVATE = {"Cache-Control": "no-store"}
STREAM = PRIVATE | {"X-Accel-Buffering": "no"}  # nginx would hold the events back.


def download_headers(name: str) -> dict[str, str]:
    """Make the browser save the file, since a shared HTML file would run as its reader."""
    name = quote(re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name))
    disposition = f"attachment; filename*=UTF-8''{name}"
    return PRIVATE | {
        "Content-Disposition": disposition,
        "Content-Type": "application/octet-stream",
    }
