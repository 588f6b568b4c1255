"""The page and the routes as one application."""

from __future__ import annotations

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
