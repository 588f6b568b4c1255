"""The HTTP server, on a thread of its own, so that it can say that it is alive while the model loads."""

from __future__ import annotations

import asyncio
import logging
import socket
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_WHILE_LOADING = {"/health/live": 200, "/health/ready": 503}


class Listener:
    """Any other request waits until the site is there."""

    def __init__(
        self, bound: socket.socket, certificate: Path | None = None, key: Path | None = None
    ) -> None:
        self._site: Future[ASGIApp] = Future()
        self._site.set_running_or_notify_cancel()  # A waiter that is cancelled must not cancel it.
        config = uvicorn.Config(
            self,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_level="warning",
            timeout_graceful_shutdown=3,
            proxy_headers=False,  # `Forwarded` decides whom to believe.
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=[[bound]], name="http", daemon=True
        )
        self._thread.start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._site.done():
            site = self._site.result()
        elif status := _WHILE_LOADING.get(scope["path"]):
            site = JSONResponse({"status": "loading"}, status)
        else:
            site = await asyncio.wrap_future(self._site)
        await site(scope, receive, send)

    def open(self, site: ASGIApp) -> None:
        self._site.set_result(site)

    def wait(self) -> None:
        """Serve until a signal raises its exception here."""
        while self._thread.is_alive():
            time.sleep(1)

    def close(self) -> None:
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        if not self._site.done():
            self.open(JSONResponse({"status": "stopping"}, 503))
        self._server.should_exit = True
        self._thread.join()


def _is_news(record: logging.LogRecord) -> bool:
    """Stopping cuts off uploads and idle streams, and that is no fault."""
    is_cut_off = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (is_cut_off or "graceful shutdown" in str(record.msg))
