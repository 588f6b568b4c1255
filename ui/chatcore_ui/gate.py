"""Finds out who is asking. Where there are accounts, it lets nobody else past."""

from __future__ import annotations

import re
from collections import Counter
from functools import partial
from typing import Annotated

from fastapi import Depends
from fastapi.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from chatcore.accounts.accounts import SIGN_IN_SECONDS, Accounts
from chatcore.app.app import App
from chatcore.chat.chats import Chats
from chatcore.errors import LimitError, NotFoundError, SignInError, StoreError
from chatcore.store.accounts import Account
from chatcore.store.tables import LOCAL_OWNER
from chatcore_ui.forwarded import prefix
from chatcore_ui.refusals import error_response

COOKIE = "chatcore_sign_in"
_OPEN = re.compile(r"GET /health(?:/live|/ready)?|(?:GET|POST) /(?:sign-in|(?:join|set-up)/[\w-]+)")
_TAKES_KEY = re.compile(r"/v1/.*|/metrics")
_NO_KEY = "This needs an API key, which you can make on your account page."
_CONNECTIONS_FOR_TABS = 32  # These come on top of one for each of a user's requests.


class Gate:
    def __init__(self, inner: ASGIApp, app: App, accounts: Accounts | None) -> None:
        self._inner = inner
        self._app = app
        self._accounts = accounts
        self._num_open: Counter[str] = Counter()  # The keys are users' ids.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._inner(scope, receive, send)
        request = Request(scope)
        # A tab's stream outlasts this check, so it is given the means to repeat it.
        scope["identify"] = identify = self._accounts and partial(
            _identify, self._accounts, request
        )
        try:
            account = await run_in_threadpool(identify) if identify else None
        except StoreError as error:  # The database's server may be starting again.
            return await (await error_response(request, error))(scope, receive, send)
        if account or not self._accounts:
            scope["chats"] = self._app.chats(account.id if account else LOCAL_OWNER)
        elif not _OPEN.fullmatch(f"{request.method} {scope['path']}"):
            refusal = await _turn_away(request)
            return await refusal(scope, receive, send)
        scope["account"] = account
        if account and self._app.quotas.limits:
            limit = self._app.quotas.limits.requests + _CONNECTIONS_FOR_TABS
            return await self._serve_within(limit, account.id, request, receive, send)
        await self._inner(scope, receive, send)

    async def _serve_within(
        self, limit: int, owner_id: str, request: Request, receive: Receive, send: Send
    ) -> None:
        """A stream or an upload can stay open with no request in the engine to count it."""
        if self._num_open[owner_id] >= limit:
            message = f"You have {limit} connections open, which is the limit. Close a tab first."
            refusal = await error_response(request, LimitError(message, retry_seconds=5))
            return await refusal(request.scope, receive, send)
        self._num_open[owner_id] += 1
        try:
            await self._inner(request.scope, receive, send)
        finally:
            self._num_open[owner_id] -= 1


async def _chats(request: Request) -> Chats:
    return request.scope["chats"]


async def _account(request: Request) -> Account:
    if not request.scope["account"]:
        raise NotFoundError("There are no accounts without --lan.")
    return request.scope["account"]


OwnChats = Annotated[Chats, Depends(_chats)]
OwnAccount = Annotated[Account, Depends(_account)]


def set_cookie(request: Request, response: Response, secret: str) -> None:
    is_secure = request.url.scheme == "https"
    response.set_cookie(
        COOKIE, secret, SIGN_IN_SECONDS, path=prefix.get() or "/", secure=is_secure, httponly=True
    )


def _identify(accounts: Accounts, request: Request) -> Account | None:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _TAKES_KEY.fullmatch(request.scope["path"]):
        return accounts.holder_of_key(key.strip())
    return accounts.signed_in_as(request.cookies[COOKIE]) if COOKIE in request.cookies else None


async def _turn_away(request: Request) -> Response:
    if (path := request.scope["path"]) == "/":
        return RedirectResponse("/sign-in", 303)
    message = _NO_KEY if _TAKES_KEY.fullmatch(path) else "Sign in first."
    return await error_response(request, SignInError(message))
