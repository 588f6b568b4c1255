"""The page and the routes as one application."""

from __future__ import annotations

import asyncio
import socket

import uvicorn
from fastapi import FastAPI

from chatcore.chat.chats import Chats
from chatcore_ui.api.routes import build_routes
from chatcore_ui.guard import Guard
from chatcore_ui.web.page import mount_page


def build_app(chats: Chats, loopback_only: bool) -> Guard:
    app = FastAPI(openapi_url=None)
    app.include_router(build_routes(chats.assistant))
    mount_page(app, chats)
    return Guard(app, loopback_only)


class Server(uvicorn.Server):
    def __init__(self, chats: Chats, loopback_only: bool) -> None:
        app = build_app(chats, loopback_only)
        super().__init__(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3))
        self._chats = chats

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Ends the answers first, so that their streams close by themselves and say why."""
        await asyncio.to_thread(self._chats.close)
        await super().shutdown(sockets)
