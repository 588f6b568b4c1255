"""Errors over HTTP, in OpenAI's shape."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from chatcore import errors
from chatcore.errors import ChatcoreError, LimitError, RequestError, SignInError

# Each error has an HTTP status, and OpenAI's type and code.
_KINDS: dict[type, tuple[int, str, str | None]] = {
    errors.DiskFullError: (507, "server_error", None),
    errors.EngineError: (500, "server_error", None),
    errors.StoreError: (500, "server_error", None),
    errors.LimitError: (429, "rate_limit_error", "rate_limit_exceeded"),
    errors.ModelChangedError: (429, "rate_limit_error", "rate_limit_exceeded"),
    errors.NotFoundError: (404, "invalid_request_error", None),
    errors.PasswordError: (400, "invalid_request_error", "password_needed"),
    errors.SignInError: (401, "invalid_request_error", "invalid_api_key"),
    errors.TooLargeError: (413, "invalid_request_error", None),
    errors.TooLongError: (400, "invalid_request_error", "context_length_exceeded"),
}


class FieldError(RequestError):
    """One field of a request's body is at fault. Its status and code are those of its cause."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Name `field` in a RequestError from below the API, where its fields are unknown."""
    try:
        yield
    except (FieldError, LimitError):
        raise
    except (RequestError, errors.DocumentError) as error:
        raise FieldError(field, str(error)) from error


def status_of(error: ChatcoreError) -> int:
    return _kind(error)[0]


def headers_of(error: ChatcoreError) -> dict[str, str]:
    if isinstance(error, SignInError):
        return {"WWW-Authenticate": "Bearer"}
    return {"Retry-After": str(error.retry_seconds)} if isinstance(error, LimitError) else {}


def error_body(error: ChatcoreError) -> dict[str, object]:
    _, kind, code = _kind(error)
    field = error.field if isinstance(error, FieldError) else None
    return {"error": {"message": str(error), "type": kind, "param": field, "code": code}}


def _kind(error: ChatcoreError) -> tuple[int, str, str | None]:
    cause = error.__cause__ if isinstance(error, FieldError) else error
    return _KINDS.get(type(cause), (400, "invalid_request_error", None))
