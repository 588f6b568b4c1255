"""Making accounts, and telling whose a password, a sign-in or a key is."""

from __future__ import annotations

import hashlib
import secrets
import time
import unicodedata
import uuid

from chatcore.accounts import passwords
from chatcore.accounts.guesses import Guesses
from chatcore.errors import NotFoundError, RequestError
from chatcore.store.accounts import MAX_CREDENTIALS, Account, Credential, Kind, fold
from chatcore.store.store import Store
from chatcore.store.tables import LOCAL_OWNER
from chatcore.text import one_line, well_formed

SIGN_IN_SECONDS = 180 * 24 * 3600
MAX_NAME_CHARACTERS = 60


class Accounts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.accounts
        self._guesses = Guesses()
        # This secret is never stored: it is for whoever can see this start's terminal.
        self._set_up_secret = secrets.token_urlsafe(16)

    def all(self) -> list[Account]:
        return self._rows.all()

    def named(self, name: str) -> Account:
        if account := self._rows.by_name(well_formed(name)):
            return account
        raise NotFoundError(f"There is no account named “{name}”.")

    def set_up_secret(self) -> str | None:
        """There is no secret once there is an admin."""
        return None if any(each.is_admin for each in self.all()) else self._set_up_secret

    def require_set_up_secret(self, secret: str) -> None:
        if not _is_same(secret, self.set_up_secret()):
            raise NotFoundError("This link has been used, or is from an earlier start of Chatcore.")

    def set_up(self, secret: str, name: str, password: str) -> Account:
        """Make the admin, who owns what was stored before there were accounts."""
        self.require_set_up_secret(secret)
        return self._rows.add(LOCAL_OWNER, _checked_name(name), passwords.hash_password(password))

    def invitation(self) -> str:
        return self._rows.invitation() or self._new_invitation()

    def renew_invitation(self, by: Account) -> None:
        """Those who have joined stay."""
        require_admin(by)
        self._new_invitation()

    def require_invitation(self, secret: str) -> None:
        if not _is_same(secret, self._rows.invitation()):
            raise NotFoundError("This invitation is not valid any more. Ask for the new one.")

    def join(self, secret: str, name: str) -> Account:
        self.require_invitation(secret)
        return self._rows.add(uuid.uuid4().hex, _checked_name(name), None)

    def check_password(self, name: str, password: str, address: str) -> Account:
        name = well_formed(name)[: 4 * MAX_NAME_CHARACTERS]
        with self._guesses.attempt(address, fold(name)):
            account = self._rows.by_name(name)
            is_right = passwords.is_right(password, account.password_hash if account else None)
            if not (account and is_right):
                raise RequestError("The name or the password is wrong.")
            return account

    def change_password(self, account: Account, old: str, new: str, address: str) -> None:
        """A new password ends all of the account's sign-ins."""
        if account.password_hash:
            self.check_password(account.name, old, address)
        self._rows.set_password(account.id, passwords.hash_password(new), ["sign-in"])

    def reset(self, name: str) -> str:
        """End the account's sign-ins and keys, and return its new password."""
        account = self.named(name)
        password = "-".join(secrets.token_hex(2) for _ in range(4))
        self._rows.set_password(account.id, passwords.hash_password(password), ["sign-in", "key"])
        return password

    def removable(self, name: str) -> Account:
        account = self.named(name)
        if account.is_admin:
            raise RequestError("The admin cannot be removed. Reset the password instead.")
        return account

    def remove(self, name: str) -> None:
        self._store.remove_owner(self.removable(name).id)

    def sign_in(self, account: Account) -> str:
        """Return the secret for a cookie. Past the limit, the oldest sign-in ends."""
        for oldest in self._rows.credentials(account.id, "sign-in")[: 1 - MAX_CREDENTIALS]:
            self._rows.revoke(account.id, oldest.digest)
        return self._issue(account, "sign-in", "", secrets.token_urlsafe(32))

    def sign_out(self, account: Account, secret: str) -> None:
        self._rows.revoke(account.id, _digest(secret))

    def signed_in_as(self, secret: str) -> Account | None:
        return self._rows.by_credential("sign-in", _digest(secret), time.time() - SIGN_IN_SECONDS)

    def keys(self, account: Account) -> list[Credential]:
        return self._rows.credentials(account.id, "key")

    def make_key(self, account: Account, label: str) -> str:
        if len(self.keys(account)) >= MAX_CREDENTIALS:
            raise RequestError(f"An account can have {MAX_CREDENTIALS} keys. Revoke one first.")
        label = _checked_name(label.strip() or "Unnamed key")
        return self._issue(account, "key", label, f"cc-{secrets.token_urlsafe(32)}")

    def revoke_key(self, account: Account, digest: str) -> None:
        self._rows.revoke(account.id, well_formed(digest))

    def holder_of_key(self, key: str) -> Account | None:
        return self._rows.by_credential("key", _digest(key), 0)

    def _issue(self, account: Account, kind: Kind, label: str, secret: str) -> str:
        self._rows.add_credential(account.id, kind, _digest(secret), label)
        return secret

    def _new_invitation(self) -> str:
        self._rows.set_invitation(secret := secrets.token_urlsafe(12))
        return secret


def require_admin(account: Account) -> None:
    if not account.is_admin:
        raise NotFoundError("Only the admin can do this.")


def _checked_name(name: str) -> str:
    name = one_line(well_formed(name))
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise RequestError(f"A name needs 1 to {MAX_NAME_CHARACTERS} characters.")
    # These could pass for another name, or command the admin's terminal. Some scripts need joiners.
    if any(unicodedata.category(each) in ("Cc", "Cf") for each in set(name) - set("\u200c\u200d")):
        raise RequestError("A name cannot hold invisible characters.")
    return name


def _digest(secret: str) -> str:
    """Random secrets need no slow hash."""
    return hashlib.sha256(well_formed(secret).encode()).hexdigest()


def _is_same(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(_digest(given), _digest(secret))
