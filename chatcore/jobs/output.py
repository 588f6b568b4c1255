"""A command's output file, with the journal beside it from which a stopped run goes on."""

from __future__ import annotations

import hashlib
import os
from contextlib import closing
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from chatcore.errors import JobError, is_disk_full
from chatcore.jobs.batch import Batch
from chatcore.jobs.calls import Calls
from chatcore.jobs.journal import Journal, journal_path
from chatcore.jobs.tables.writing import require_form, write_table

_SLACK_SECONDS = 2  # In a crash, the last writes to the two files may lie this far apart.


class Output:
    def __init__(
        self, path: Path, may_overwrite: bool, inputs: list[Path | None], data_dir: Path
    ) -> None:
        """All that can be refused without the model is refused here."""
        self.path = path
        self.journal = Journal(journal_path(path))
        self._lock_path = (
            data_dir / "locks" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
        )
        self._may_overwrite = may_overwrite
        require_form(path.suffix, 0)
        if not path.parent.is_dir():
            raise JobError(f"{path} cannot be written: there is no folder {path.parent}.")
        if path.is_dir():
            raise JobError(f"{path} cannot be written: it is a folder.")
        if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
            raise JobError(f"{path} is an input too. Choose another --out.")
        self._require_free()

    @property
    def resumes_first_release(self) -> bool:
        return not self._may_overwrite and self.journal.is_of_first_release()

    def is_own(self, path: Path) -> bool:
        return path.resolve() in (self.path.resolve(), self.journal.path.resolve())

    def check(self, batch: Batch, stamp: dict[str, str]) -> None:
        require_form(self.path.suffix, batch.num_rows)
        try:
            if not self._may_overwrite:
                self.journal.require_same(stamp)
        except JobError as error:
            advice = "Add --overwrite to start again, or choose another --out."
            raise JobError(f"{self.path} is from an unfinished run. {error} {advice}") from error

    def write(self, batch: Batch, calls: Calls) -> None:
        """The file is written afresh from the journal, so no row can be lost or doubled in it."""
        try:
            self._lock_path.parent.mkdir(mode=0o700, exist_ok=True)
            with FileLock(self._lock_path, timeout=0, mode=0o600):
                self._require_free()  # Check again, since a model may take minutes to load.
                self.check(batch, batch.stamp_with(calls))
                self._write(batch, calls)
        except Timeout as error:
            raise JobError(f"Another run is writing {self.path}.") from error
        except OSError as error:
            if is_disk_full(error):
                raise JobError(
                    f"The disk that holds {self.path} is full. Free some space on it."
                ) from error
            raise JobError(f"{self.path} cannot be written: {error.strerror}.") from error

    def _write(self, batch: Batch, calls: Calls) -> None:
        journal = self.journal.path
        if self._may_overwrite:
            journal.unlink(missing_ok=True)
        try:
            with closing(batch.run(calls)) as rows:
                # A run that fails at once, as with a bad schema, leaves the file as it was.
                first = next(rows)
                with self.path.open("wb") as file:
                    write_table(file, self.path.suffix, batch.columns, chain([first], rows))
                    file.flush()
                    os.fsync(file.fileno())
        finally:
            if batch.num_done:
                journal.touch()
            elif self.journal.has_only_its_stamp():
                journal.unlink()
        journal.unlink()

    def _require_free(self) -> None:
        if self._may_overwrite or not self.path.exists():
            return
        if not self.journal.path.exists():
            raise JobError(f"{self.path} exists. Choose another --out, or add --overwrite.")
        if self.path.stat().st_mtime > self.journal.path.stat().st_mtime + _SLACK_SECONDS:
            raise JobError(f"{self.path} was changed after its run stopped. Move it away to go on.")
