"""Keeps other web sites from driving the server, and the page from calling out."""

from __future__ import annotations

import contextlib
import re

from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore.errors import RequestError, TooLargeError
from chatcore.sizes import format_size
from chatcore_ui.access import Access
from chatcore_ui.api.errors import error_body

MAX_BODY_BYTES = 20_000_000
_UPLOAD = re.compile(r"/page/(?:chats|collections)/\w+/documents|/batch|/v1/files")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
        "style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'self'"
    ),
    "Referrer-Policy": "same-origin",  # An invitation's address is a secret.
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._for_other_sites = CORSMiddleware(
            app,
            allow_origins=access.origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            app = self._app if scope["type"] == "lifespan" else WebSocketClose()
            return await app(scope, receive, send)
        limit = MAX_FILE_BYTES if _UPLOAD.fullmatch(scope["path"]) else MAX_BODY_BYTES
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise TooLargeError(f"It is larger than the limit of {format_size(limit)}.")
            return message

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._choose(scope)
        with contextlib.suppress(ClientDisconnect):
            await app(scope, receive_within_limit, send_with_policy)

    def _choose(self, scope: Scope) -> ASGIApp:
        headers = MutableHeaders(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._access.allows_host(host):
            return _refusal(
                scope, "This server answers only at localhost. See --lan and --allow-host."
            )
        if origin is None or origin.partition("://")[2] == host:
            return self._app
        if scope["path"].startswith("/v1/") and self._access.allows_origin(origin):
            del headers["cookie"]  # Another site needs a key, and cannot borrow the sign-in.
            return self._for_other_sites
        return _refusal(scope, "Requests from other web sites are refused. See --allow-origin.")


def _refusal(scope: Scope, message: str) -> ASGIApp:
    if scope["path"].startswith("/v1/"):
        return JSONResponse(error_body(RequestError(message)), 403)
    return PlainTextResponse(message, 403)
