"""Passwords, hashed with argon2id."""

from __future__ import annotations

import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from chatcore.errors import RequestError
from chatcore.text import well_formed

MIN_CHARACTERS = 8
MAX_CHARACTERS = 1000
_hasher = PasswordHasher(parallelism=1)
_turn = threading.Lock()  # Each hash takes 64 MiB, and a core from the engine.


def hash_password(password: str) -> str:
    if not MIN_CHARACTERS <= len(password) <= MAX_CHARACTERS:
        raise RequestError(f"A password needs {MIN_CHARACTERS} to {MAX_CHARACTERS:,} characters.")
    with _turn:
        return _hasher.hash(_normalised(password))


def is_right(password: str, password_hash: str | None) -> bool:
    """The check takes as long without a hash, so that its time does not tell which names exist."""
    stored = password_hash or _stand_in()
    with _turn:
        try:
            return _hasher.verify(stored, _normalised(password)) and password_hash is not None
        except VerificationError:
            return False


@cache
def _stand_in() -> str:
    return hash_password("no account has this hash")


def _normalised(password: str) -> str:
    """Keyboards compose accents in different ways."""
    return unicodedata.normalize("NFKC", well_formed(password))
