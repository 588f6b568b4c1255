"""A batch's results so far: a first line that names its input and settings, then a line a row."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from chatcore.errors import JobError
from chatcore.jobs.task import Result

FORMAT = 1
_TABLE_READER = "table reader"  # The journals of 0.1.0 lack this key.
_SYNC_SECONDS = 2


def journal_path(output: Path) -> Path:
    return output.parent / f"{output.name}.progress"


class Journal:
    """Lines are only ever added, so a crash can spoil the last alone. That row is then done again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def results(self) -> Iterator[Result]:
        lines = self._sound_lines()
        next(lines, None)
        return (value for value, _ in lines)

    def has_only_its_stamp(self) -> bool:
        first_size = next((size for _, size in self._sound_lines()), 0)
        return self.path.exists() and self.path.stat().st_size == first_size

    def is_of_first_release(self) -> bool:
        return next((_TABLE_READER not in stamp for stamp, _ in self._sound_lines()), False)

    def require_same(self, stamp: dict[str, str]) -> None:
        for stored, _ in self._sound_lines():
            if stored.get("format") != FORMAT:
                raise JobError("It cannot go on, since another release of Chatcore began it.")
            if changed := [name for name, value in stamp.items() if stored.get(name) != value]:
                raise JobError(
                    f"It cannot go on, since it was begun with another {' and '.join(changed)}."
                )
            return

    @contextmanager
    def adding(self, stamp: dict[str, str]) -> Iterator[Callable[[Result], None]]:
        self.require_same(stamp)
        length, synced = self._sound_length(), time.monotonic()

        def add(value: Result) -> None:
            nonlocal synced
            file.write(json.dumps(value).encode() + b"\n")
            file.flush()
            if time.monotonic() > synced + _SYNC_SECONDS:
                os.fsync(file.fileno())
                synced = time.monotonic()

        self.path.touch(mode=0o600)
        with self.path.open("ab") as file:
            file.truncate(length)
            if not length:
                add({"format": FORMAT, _TABLE_READER: 2, **stamp})
            yield add
            os.fsync(file.fileno())

    def _sound_length(self) -> int:
        """The bytes to keep. Raises JobError if more than an unfinished last line would be cut."""
        num_lines = length = 0
        for _, size in self._sound_lines():
            num_lines, length = num_lines + 1, length + size
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(length)
                if file.readline() and file.readline():
                    raise JobError(
                        f"Line {num_lines + 1:,} of {self.path} is damaged. Start again, or "
                        "remove that line and all below it to go on from there."
                    )
        return length

    def _sound_lines(self) -> Iterator[tuple[Result, int]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    value = json.loads(line)
                except ValueError:
                    return
                if not (line.endswith(b"\n") and isinstance(value, dict)):
                    return
                yield value, len(line)
