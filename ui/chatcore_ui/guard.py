"""Keeps other web sites from driving the server, and the page from calling out."""

from __future__ import annotations

import contextlib
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore.errors import TooLargeError
from chatcore.sizes import format_size
from chatcore_ui.addresses import is_loopback

MAX_BODY_BYTES = 20_000_000
_UPLOAD = re.compile(r"/page/(?:chats|collections)/\w+/documents|/batch")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
        "style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'self'"
    ),
    "Referrer-Policy": "same-origin",  # An invitation's address is a secret.
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, loopback_only: bool) -> None:
        self._app = app
        self._loopback_only = loopback_only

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

        refusal = self._refusal(Headers(scope=scope))
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        with contextlib.suppress(ClientDisconnect):
            await app(scope, receive_within_limit, send_with_policy)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if self._loopback_only and not is_loopback(_host_name(host)):
            return "This server answers only at localhost. See --lan."
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return "Requests from other web sites are refused."
        return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
