"""One owner's stored responses of the API."""

from __future__ import annotations

import json
import time
from typing import Any, NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError
from chatcore.store.database import Database
from chatcore.store.dialects import is_among
from chatcore.store.erasure import Eraser, record, require_owner
from chatcore.store.tables import ResponseRow, is_kept

# No route lists them, so those that a program has forgotten would fill its user's storage.
KEPT_SECONDS = 30 * 24 * 3600


class StoredResponse(NamedTuple):
    messages: list[dict[str, Any]]
    body: dict[str, Any]
    tokenizer: str
    first_id: str


class ResponseStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database.within(owner_id)
        self._eraser = eraser
        self._owner_id = owner_id

    def add(self, response_id: str, previous_id: str | None, stored: StoredResponse) -> None:
        with self._database.writing() as session:
            require_owner(session, self._owner_id)
            is_old = ResponseRow.used_at < time.time() - KEPT_SECONDS
            session.execute(delete(ResponseRow).filter_by(owner_id=self._owner_id).where(is_old))
            ids = {"id": response_id, "owner_id": self._owner_id, "previous_id": previous_id}
            session.add(ResponseRow(**ids, **_columns(stored)))

    def finish(self, response_id: str, message: dict[str, Any], body: dict[str, Any]) -> None:
        with self._database.writing() as session:
            if row := session.get(ResponseRow, response_id):
                stored = _stored(row)._replace(messages=[*row.messages, message], body=body)
                session.execute(
                    update(ResponseRow).filter_by(id=response_id).values(_columns(stored))
                )

    def get(self, response_id: str) -> StoredResponse:
        with self._database.reading() as session:
            return _stored(self._own(session, response_id))

    def chain(self, response_id: str) -> list[StoredResponse]:
        """Return the chain that ends with this response, oldest first, and renew each one's expiry."""
        with self._database.writing() as session:
            rows = [self._own(session, response_id)]
            while previous_id := rows[-1].previous_id:
                rows.append(self._own(session, previous_id))
            are_used = is_among(ResponseRow.id, [each.id for each in rows])
            session.connection().execute(
                update(ResponseRow).where(are_used).values(used_at=time.time())
            )
            return list(map(_stored, reversed(rows)))

    def delete(self, response_id: str, has_run: bool) -> None:
        def withdraw(session: Session) -> None:
            row = self._own(session, response_id)
            record(session, "response", [row.id])
            # Later responses' KV holds its tokens too.
            record(session, "kv", [row.first_id] if has_run else [])

        self._database.insist(withdraw)
        self._eraser.finish(response_id)

    def _own(self, session: Session, response_id: str) -> ResponseRow:
        query = select(ResponseRow).filter_by(id=response_id, owner_id=self._owner_id)
        if row := session.scalar(query.where(is_kept(ResponseRow.id))):
            return row
        raise NotFoundError(
            "There is no such response. It, or one before it, may have been deleted."
        )


def _columns(stored: StoredResponse) -> dict[str, Any]:
    return stored._asdict() | {"used_at": time.time(), "num_bytes": len(json.dumps(stored))}


def _stored(row: ResponseRow) -> StoredResponse:
    return StoredResponse(row.messages, row.body, row.tokenizer, row.first_id)
