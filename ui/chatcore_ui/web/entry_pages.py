"""The ways in: signing in, joining by invitation, and making the admin."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from chatcore.accounts.accounts import Accounts
from chatcore.errors import ChatcoreError, NotFoundError
from chatcore.store.accounts import Account
from chatcore_ui.gate import set_cookie
from chatcore_ui.web.templating import show

Field = Annotated[str, Form()]


def entry_routes(accounts: Accounts) -> APIRouter:
    router = APIRouter()

    def offer(template: str, require_link: Callable[[], None]) -> Response:
        try:
            require_link()
        except NotFoundError as error:
            return show("sign_in", error)
        return show(template)

    def enter(request: Request, template: str, name: str, find: Callable[[], Account]) -> Response:
        try:
            secret = accounts.sign_in(find())
        except ChatcoreError as error:
            return show(
                "sign_in" if isinstance(error, NotFoundError) else template, error, name=name
            )
        response = RedirectResponse("/room" if template == "set_up" else "/", 303)
        set_cookie(request, response, secret)
        return response

    @router.get("/sign-in")
    def sign_in_page() -> Response:
        return show("sign_in")

    @router.post("/sign-in")
    def sign_in(request: Request, name: Field = "", password: Field = "") -> Response:
        address = address_of(request)
        return enter(
            request, "sign_in", name, lambda: accounts.check_password(name, password, address)
        )

    @router.get("/join/{secret}")
    def join_page(request: Request, secret: str) -> Response:
        if request.scope["account"]:  # Scanning the code again must not cost a guest their chats.
            return RedirectResponse("/", 303)
        return offer("join", lambda: accounts.require_invitation(secret))

    @router.post("/join/{secret}")
    def join(request: Request, secret: str, name: Field = "") -> Response:
        if request.scope["account"]:
            return RedirectResponse("/", 303)
        return enter(request, "join", name, lambda: accounts.join(secret, name))

    @router.get("/set-up/{secret}")
    def set_up_page(secret: str) -> Response:
        return offer("set_up", lambda: accounts.require_set_up_secret(secret))

    @router.post("/set-up/{secret}")
    def set_up(request: Request, secret: str, name: Field = "", password: Field = "") -> Response:
        return enter(request, "set_up", name, lambda: accounts.set_up(secret, name, password))

    return router


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""
