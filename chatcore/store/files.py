"""Writes the files that rows refer to."""

import os
from pathlib import Path


def write_durably(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    try:
        with path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink()
        raise
