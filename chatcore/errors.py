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


class EngineError(ChatcoreError):
    """The engine failed or has stopped."""


class StoreError(ChatcoreError):
    """The data folder cannot be read or written."""
