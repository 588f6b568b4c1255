"""Keeps other web sites from driving the server, and the server and page from calling out."""

from __future__ import annotations

import contextlib
import ipaddress
import json
from urllib.parse import urlsplit

from gradio_client.utils import is_http_url_like
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'self'"
)
# All that the page uses. Gradio's other routes serve uploads to anyone, or fetch any URL.
_GRADIO_PREFIX = "/gradio_api/"
_GRADIO_ROUTES = ("queue/join", "queue/data", "upload", "upload_progress", "info", "app_id")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, loopback_only: bool) -> None:
        self._app = app
        self._loopback_only = loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
            await send(message)

        with contextlib.suppress(ClientDisconnect):
            await self._serve(scope, receive, send_with_policy)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope)
        if not refusal and scope["path"] == f"{_GRADIO_PREFIX}queue/join":
            body = await Request(scope, receive).body()
            receive = _replay(body, receive)
            refusal = "A file must be uploaded, not named by a URL." if _names_url(body) else None
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers, path = Headers(scope=scope), scope["path"]
        host = headers.get("host", "")
        if self._loopback_only and not is_loopback(_host_name(host)):
            return "This server answers only at localhost. See --host."
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return "Requests from other web sites are refused."
        if (
            path.startswith(_GRADIO_PREFIX)
            and path.removeprefix(_GRADIO_PREFIX) not in _GRADIO_ROUTES
        ):
            return "This route is closed."
        return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _names_url(body: bytes) -> bool:
    """Gradio downloads a file object whose path is a URL, whichever input it is sent for."""
    paths: list[object] = []
    try:
        json.loads(body, object_hook=lambda fields: paths.append(fields.get("path")))
    except (ValueError, RecursionError):
        return False
    return any(isinstance(path, str) and is_http_url_like(path) for path in paths)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
