"""Errors whose messages are written for users, and shown to them as they are."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class ChatcoreError(Exception):
    pass


class ModelError(ChatcoreError):
    """The model cannot be found, read or run here."""


class UnsupportedError(ModelError):
    def __init__(self, feature: str) -> None:
        super().__init__(f"The model uses {feature}, which is not supported.")


class DocumentError(ChatcoreError):
    """The file cannot be turned into text."""


class PasswordError(DocumentError):
    """The file would open with the right password."""


class ReaderError(DocumentError):
    """The process that reads files could not run, whatever the file."""


class RequestError(ChatcoreError):
    """A message or an option is invalid."""


class TooLongError(RequestError):
    """The prompt does not fit the model's window or the KV pool."""


class TooFewTokensError(RequestError):
    """What a schema forces at its start is longer than the answer may be."""


class TooLargeError(RequestError):
    """A request's body is past its limit."""


class NotFoundError(RequestError):
    """There is no such thing, or it is someone else's. The two must look the same."""


class SignInError(RequestError):
    """There are accounts, and the request has no sign-in or key that holds."""


class LimitError(RequestError):
    """A user has reached a limit on requests, stored bytes or wrong passwords."""

    def __init__(self, message: str, retry_seconds: int) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds


class JobError(ChatcoreError):
    """A batch cannot start or go on."""


class EngineError(ChatcoreError):
    """The engine failed or has stopped."""


class ModelChangedError(LimitError, EngineError):
    """A request that began with the last model has come too late, and can simply be repeated."""


class StoreError(ChatcoreError):
    """The data folder cannot be read or written."""


class DiskFullError(StoreError):
    """There is no room to write. Deleting still works."""


def disk_full(path: Path | str) -> DiskFullError:
    return DiskFullError(
        f"The disk that holds {path} is full. Free some space on it: delete a document, a chat or "
        "a job, or run `chatcore cache --clear`."
    )


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_os_errors(path: Path | str) -> Iterator[None]:
    """Turn a failure to read or write at `path` into a StoreError that names the cause."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(path) from error
        raise StoreError(
            f"Cannot use {error.filename or path}: {error.strerror or error}."
        ) from error
