"""Accounts, their sign-ins and keys, and the invitation. No secret is checked or made here."""

from __future__ import annotations

import time
import unicodedata
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select

from chatcore.errors import NotFoundError, RequestError
from chatcore.store.database import Database
from chatcore.store.tables import LOCAL_OWNER, AccountRow, CredentialRow, InvitationRow, OwnerRow

MAX_ACCOUNTS = 1000
MAX_CREDENTIALS = 50  # An account may have this many of each kind.
Kind = Literal["sign-in", "key"]

_ACCOUNTS = select(
    AccountRow.owner_id, AccountRow.name, AccountRow.password_hash, AccountRow.created_at
).order_by(AccountRow.created_at)
# This is built once, since every request runs it.
_BY_CREDENTIAL = _ACCOUNTS.join(CredentialRow, CredentialRow.owner_id == AccountRow.owner_id).where(
    CredentialRow.kind == bindparam("kind"),
    CredentialRow.digest == bindparam("digest"),
    CredentialRow.created_at > bindparam("made_after"),
)


class Account(NamedTuple):
    id: str
    name: str
    password_hash: str | None
    created_at: float

    @property
    def is_admin(self) -> bool:
        return self.id == LOCAL_OWNER


class Credential(NamedTuple):
    digest: str
    label: str
    created_at: float


class AccountStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, owner_id: str, name: str, password_hash: str | None) -> Account:
        account = Account(owner_id, name, password_hash, time.time())
        with self._database.writing() as session:
            if session.get(AccountRow, owner_id):
                raise NotFoundError("This link has been used already.")
            if session.scalar(select(AccountRow).filter_by(folded_name=fold(name))):
                raise RequestError(f"The name {name} is taken. Add your surname, or an initial.")
            if (session.scalar(select(func.count(AccountRow.owner_id))) or 0) >= MAX_ACCOUNTS:
                raise RequestError(f"This room has reached its limit of {MAX_ACCOUNTS:,} accounts.")
            session.merge(OwnerRow(id=owner_id))
            session.flush()
            session.add(
                AccountRow(
                    owner_id=owner_id,
                    name=name,
                    folded_name=fold(name),
                    password_hash=password_hash,
                    created_at=account.created_at,
                )
            )
        return account

    def all(self) -> list[Account]:
        return self._find()

    def by_name(self, name: str) -> Account | None:
        return next(iter(self._find(AccountRow.folded_name == fold(name))), None)

    def by_credential(self, kind: Kind, digest: str, made_after: float) -> Account | None:
        rows = self._database.rows(_BY_CREDENTIAL, kind=kind, digest=digest, made_after=made_after)
        return Account(*rows[0]) if rows else None

    def set_password(self, owner_id: str, password_hash: str, revoked: list[Kind]) -> None:
        with self._database.about(owner_id).writing() as session:
            session.get_one(AccountRow, owner_id).password_hash = password_hash
            is_revoked = CredentialRow.kind.in_(revoked)
            session.execute(delete(CredentialRow).filter_by(owner_id=owner_id).where(is_revoked))

    def credentials(self, owner_id: str, kind: Kind) -> list[Credential]:
        """The oldest comes first."""
        query = (
            select(CredentialRow.digest, CredentialRow.label, CredentialRow.created_at)
            .filter_by(owner_id=owner_id, kind=kind)
            .order_by(CredentialRow.created_at)
        )
        return [Credential(*row) for row in self._database.rows(query)]

    def add_credential(self, owner_id: str, kind: Kind, digest: str, label: str) -> None:
        """This works on a full disk, since users must sign in before they can delete anything."""
        row = insert(CredentialRow).values(
            digest=digest, owner_id=owner_id, kind=kind, label=label, created_at=time.time()
        )
        self._database.insist(lambda session: session.execute(row))

    def revoke(self, owner_id: str, digest: str) -> None:
        removal = delete(CredentialRow).filter_by(owner_id=owner_id, digest=digest)
        self._database.about(owner_id).insist(lambda session: session.execute(removal))

    def invitation(self) -> str | None:
        with self._database.reading() as session:
            return session.scalar(select(InvitationRow.secret))

    def set_invitation(self, secret: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(InvitationRow))
            session.add(InvitationRow(secret=secret))

    def _find(self, *conditions: ColumnElement[bool]) -> list[Account]:
        return [Account(*row) for row in self._database.rows(_ACCOUNTS.where(*conditions))]


def fold(name: str) -> str:
    """Names that differ only in case, spacing or Unicode form are the same."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
