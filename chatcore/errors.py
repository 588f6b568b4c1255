"""Errors whose messages are written for users, and shown to them as they are."""


class ChatcoreError(Exception):
    pass


class ModelError(ChatcoreError):
    """The model cannot be found, read or run here."""


class DocumentError(ChatcoreError):
    """The file cannot be turned into text."""


class PasswordError(DocumentError):
    """The file would open with the right password."""


class RequestError(ChatcoreError):
    """A message or an option is invalid."""


class TooLongError(RequestError):
    """The prompt does not fit the model's window or the KV pool."""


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


class StoreError(ChatcoreError):
    """The data folder cannot be read or written."""
