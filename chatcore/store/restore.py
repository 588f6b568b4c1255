"""Makes a data folder from a backup. It is built beside its place, and renamed once it is whole."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from chatcore.errors import DiskFullError, StoreError, reporting_os_errors
from chatcore.sizes import format_size
from chatcore.store import files
from chatcore.store.backup import (
    FORMAT,
    MANIFEST_NAME,
    Contents,
    OnProgress,
    count_contents,
    read_chunks,
)
from chatcore.store.opening import remember_url
from chatcore.store.postgres import PostgresDatabase
from chatcore.store.reserve import RESERVE_NAME
from chatcore.store.sqlite import SqliteDatabase
from chatcore.store.upgrade import NewerFormatError

# No other name is unpacked, so none can lead out of the folder.
_MEMBER = re.compile(
    r"chatcore\.db|documents/[0-9a-f]{32}\.original"
    r"|jobs/[0-9a-f]{32}/(?:results\.jsonl|input/(?!\.\.?$)[\w. -]+)"
)
# A folder with only these holds no data, as after `make setup`.
_DISPOSABLE = {"choices.json", "kv-cache", "locks", RESERVE_NAME}
_MAX_MANIFEST_BYTES = 500_000_000
# zipfile raises RuntimeError where a flipped bit makes a member look encrypted.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
)


def restore(
    source: Path, data_dir: Path, on_progress: OnProgress, url: str | None = None
) -> Contents:
    """Raises StoreError, with `data_dir` untouched, unless all of the archive is sound."""
    data_dir = data_dir.resolve()
    with reporting_os_errors(data_dir), contextlib.ExitStack() as stack:
        _require_free(data_dir)
        if url:
            server = stack.enter_context(contextlib.closing(PostgresDatabase(data_dir, url)))
            server.require_empty()
        with _opened(source) as archive:
            sizes = _read_manifest(archive)
            with _staging(data_dir) as staging:
                _unpack(archive, sizes, staging, on_progress)
                contents = _check_database(staging / files.DATABASE_NAME)
                if url:
                    remember_url(staging, url)
                    server.fill_from(staging / files.DATABASE_NAME)
                    for path in staging.glob(f"{files.DATABASE_NAME}*"):
                        path.unlink()
                _move_into_place(staging, data_dir)
    return contents


@contextlib.contextmanager
def _opened(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        file = source.open("rb")
    except OSError as error:
        raise StoreError(f"{source} cannot be read: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            if any(each.header_offset < 0 for each in archive.infolist()):
                raise ValueError("its start is missing")
            yield archive
    except NewerFormatError as error:
        raise StoreError(
            f"{source} was made by a newer release of Chatcore. Nothing was restored. Upgrade first."
        ) from error
    except _DAMAGE as error:
        cause = str(error).strip("'\"") or "it ends too early"
        raise StoreError(
            f"{source} is damaged, or is not a Chatcore backup: {cause}. Nothing was restored."
        ) from error


def _require_free(data_dir: Path) -> None:
    if not data_dir.exists():
        return
    held = sorted(path.name for path in data_dir.iterdir() if path.name not in _DISPOSABLE)
    if held:
        raise StoreError(
            f"{data_dir} holds data already, such as {held[0]}. Nothing was restored. "
            "Choose a new --data-dir, or stop Chatcore and move that folder away."
        )
    if data_dir == Path.cwd():  # The folder is replaced, which would strand the user's shell.
        raise StoreError(
            f"Cannot restore into the current folder, {data_dir}. Run this from outside it."
        )
    if os.path.ismount(data_dir):
        raise StoreError(f"{data_dir} is the top of a disk. Choose a new folder inside it.")


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, int]:
    """The size of each file to unpack, by its name."""
    with archive.open(MANIFEST_NAME) as file:
        manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
    if manifest["format"] > FORMAT:
        raise NewerFormatError
    sizes = dict(manifest["files"])
    for name in (files.DATABASE_NAME, *sizes):
        if not _MEMBER.fullmatch(name) or archive.getinfo(name).file_size != sizes[name]:
            raise ValueError(f"{name!r} is not as it was written")
    if unlisted := set(archive.namelist()) - {MANIFEST_NAME, *sizes}:
        raise ValueError(f"{min(unlisted)!r} does not belong in it")
    return sizes


@contextlib.contextmanager
def _staging(data_dir: Path) -> Iterator[Path]:
    """A hidden folder beside `data_dir`. One that a killed restore has left is used afresh."""
    scratch = data_dir.with_name(f".{data_dir.name}.restoring")
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(scratch / "lock", mode=0o600).acquire(timeout=0)
    except Timeout as error:
        raise StoreError(f"Another restore into {data_dir} is under way.") from error
    try:
        with lock:
            shutil.rmtree(staging := scratch / "data", ignore_errors=True)
            staging.mkdir(mode=0o700)
            yield staging
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _unpack(
    archive: zipfile.ZipFile, sizes: dict[str, int], staging: Path, on_progress: OnProgress
) -> None:
    """zipfile checks each member's CRC as it reads the member's end."""
    total, done = sum(sizes.values()), 0
    if total > (free := shutil.disk_usage(staging).free):
        raise DiskFullError(
            f"The backup needs {format_size(total)}, but the disk that holds "
            f"{staging.parents[1]} has {format_size(free)} free. Nothing was restored."
        )

    def chunks_of(name: str) -> Iterator[bytes]:
        nonlocal done
        expected = done + sizes[name]
        with archive.open(name) as member:
            for chunk in read_chunks(member, sizes[name]):
                yield chunk
                on_progress(done := done + len(chunk), total)
        if done != expected:
            raise ValueError(f"{name!r} is cut short")

    for name in sizes:
        for folder in reversed(Path(name).parents[:-1]):
            (staging / folder).mkdir(mode=0o700, exist_ok=True)
            files.sync_folder((staging / folder).parent)
        files.write_durably(staging / name, chunks_of(name))


def _check_database(path: Path) -> Contents:
    try:
        with contextlib.closing(SqliteDatabase(path)) as database:
            database.open_unchanged()
            if not database.is_sound():
                raise ValueError("its database fails SQLite's check")
            return count_contents(database)
    except (NewerFormatError, DiskFullError):
        raise
    except StoreError as error:
        raise ValueError("its database cannot be read") from error


def _move_into_place(staging: Path, data_dir: Path) -> None:
    _require_free(data_dir)  # Again, since Chatcore may have been started there meanwhile.
    if data_dir.exists():
        for path in data_dir.iterdir():
            path.rename(staging / path.name)
        data_dir.rmdir()
    staging.rename(data_dir)
    files.sync_folder(data_dir.parent)
