"""Closes Gradio's other routes, and keeps each user's part of its queue their own."""

from __future__ import annotations

import json
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# The page uses only these routes. The others serve uploads to anyone, or fetch any URL.
_PREFIX = "/gradio_api/"
_ROUTES = ("queue/join", "queue/data", "info", "app_id")
_FIELDS = ("data", "event_data", "fn_index", "trigger_id")


class QueueGuard:
    """A client chooses its `session_hash`, so it could name another's. Here it gains the user's id."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith(_PREFIX):
            return await self._app(scope, receive, send)
        route, request = scope["path"].removeprefix(_PREFIX), Request(scope, receive)
        owner_id, app = scope["chats"].owner_id, self._app
        if route not in _ROUTES:
            app = PlainTextResponse("This route is closed.", 403)
        elif route == "queue/data":
            session = f"{owner_id}-{request.query_params.get('session_hash')}"
            scope["query_string"] = urlencode({"session_hash": session}).encode()
        elif route == "queue/join":
            try:
                receive = _replay(_own_event(await request.body(), owner_id), receive)
            except (ValueError, TypeError, LookupError, RecursionError):
                app = PlainTextResponse("This is not an event of the page.", 403)
        try:
            await app(scope, receive, send)
        except RuntimeError as error:
            # Gradio tells a tab that its session is gone, as after a restart, and then raises.
            if not isinstance(error.__cause__, HTTPException):
                raise
            await send({"type": "http.response.body"})


def _own_event(body: bytes, owner_id: str) -> bytes:
    event = json.loads(body, object_hook=_no_file)
    session = f"{owner_id}-{event['session_hash']}"
    kept = {name: event[name] for name in _FIELDS if name in event}
    return json.dumps(kept | {"session_hash": session}).encode()


def _no_file(fields: dict[str, object]) -> dict[str, object]:
    """Gradio fetches or copies what an object's path names, whichever input it is sent for."""
    if "path" in fields:
        raise ValueError("the page sends no files through the queue")
    return fields


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
