"""The page and the routes as one application."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError

from chatcore.accounts.accounts import Accounts
from chatcore.app.app import App
from chatcore.app.switching import Switcher
from chatcore.errors import ChatcoreError
from chatcore.settings import Settings
from chatcore_ui.access import Access
from chatcore_ui.api.metrics import metrics_routes
from chatcore_ui.api.routes import build_routes
from chatcore_ui.gate import Gate
from chatcore_ui.guard import Guard
from chatcore_ui.refusals import bad_body_response, bad_field_response, error_response
from chatcore_ui.web import chat_routes, document_routes, library_page, uploads
from chatcore_ui.web.account_pages import account_routes
from chatcore_ui.web.batch_page import batch_routes
from chatcore_ui.web.engine_page import engine_routes
from chatcore_ui.web.entry_pages import entry_routes
from chatcore_ui.web.following import event_routes
from chatcore_ui.web.model_page import model_routes
from chatcore_ui.web.page import mount_page


def build_site(
    app: App, settings: Settings, accounts: Accounts | None, access: Access, url: str
) -> Guard:
    """`url` is the address at which other people reach the site."""
    site = FastAPI(openapi_url=None)
    site.exception_handler(ChatcoreError)(error_response)
    site.exception_handler(400)(bad_body_response)
    site.exception_handler(RequestValidationError)(bad_field_response)
    routers = [build_routes(app), metrics_routes(app), model_routes(Switcher(app, settings))]
    routers += [chat_routes.router, document_routes.router, library_page.router, uploads.router]
    jobs = app.start_jobs()
    routers += [event_routes(app), engine_routes(jobs), batch_routes(jobs, app.store)]
    if accounts:
        routers += [entry_routes(accounts), account_routes(app, accounts, url)]
    for router in routers:
        site.include_router(router)
    mount_page(site)
    return Guard(Gate(site, app, accounts), access)


class Server(uvicorn.Server):
    def __init__(self, site: Guard, app: App, certificate: Path | None, key: Path | None) -> None:
        config = uvicorn.Config(
            site,
            log_level="warning",
            timeout_graceful_shutdown=3,
            proxy_headers=False,  # A password guesser on this machine could claim any address.
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        super().__init__(config)
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End the answers first, so that their streams close by themselves and say why."""
        with contextlib.suppress(OSError):  # The terminal may be what has closed.
            print("\nSaving chats and the cache, then stopping…", file=sys.stderr)
        await asyncio.to_thread(self._app.close)
        logging.getLogger("uvicorn.error").addFilter(self._is_news)
        await super().shutdown(sockets)

    def _is_news(self, record: logging.LogRecord) -> bool:
        """Stopping cuts off uploads and idle streams, or all if forced, and that is no fault."""
        is_cut_off = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
        return not (self.force_exit or is_cut_off or "graceful shutdown" in str(record.msg))
