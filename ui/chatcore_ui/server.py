"""The page and the routes as one application."""

from __future__ import annotations

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp

from chatcore.accounts.accounts import Accounts
from chatcore.app.app import App
from chatcore.app.switching import Switcher
from chatcore.errors import ChatcoreError
from chatcore.settings import Settings
from chatcore_ui.access import Access
from chatcore_ui.api.metrics import metrics_routes
from chatcore_ui.api.routes import build_routes
from chatcore_ui.forwarded import Forwarded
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
) -> ASGIApp:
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
    return Forwarded(Guard(Gate(site, app, accounts), access), access.proxies)
