"""A user's account page, and the admin's page for the room."""

import segno
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from chatcore.accounts.accounts import Accounts, require_admin
from chatcore.app.app import App
from chatcore.errors import ChatcoreError
from chatcore.library.cleanup import REMOVED
from chatcore.store.accounts import Account
from chatcore_ui.addresses import is_loopback
from chatcore_ui.forwarded import prefix, site_url
from chatcore_ui.gate import COOKIE, OwnAccount, set_cookie
from chatcore_ui.web.entry_pages import Field, address_of
from chatcore_ui.web.templating import show


def account_routes(app: App, accounts: Accounts, url: str) -> APIRouter:
    router = APIRouter()

    def url_for_others(request: Request) -> str:
        """The address that the user has come by works for others too, unless it is this machine's own."""
        is_own = is_loopback(request.url.hostname or "") and not request.scope["is_forwarded"]
        return url if is_own else site_url(request)

    def page(
        request: Request, account: Account, error: ChatcoreError | None = None, **news: str
    ) -> Response:
        used, keys = app.store.count_bytes(account.id), accounts.keys(account)
        values = {"account": account, "used": used, "limits": app.quotas.limits, "keys": keys}
        return show("account", error, url=url_for_others(request), **values, **news)

    @router.get("/account")
    def account_page(request: Request, account: OwnAccount) -> Response:
        return page(request, account)

    @router.post("/account/password")
    def change_password(
        request: Request, account: OwnAccount, old: Field = "", new: Field = ""
    ) -> Response:
        try:
            accounts.change_password(account, old, new, address_of(request))
        except ChatcoreError as error:
            return page(request, account, error)
        done = "Your password is set. Your other devices are signed out."
        response = page(request, accounts.named(account.name), done=done)
        set_cookie(request, response, accounts.sign_in(account))
        return response

    @router.post("/account/keys")
    def make_key(request: Request, account: OwnAccount, label: Field = "") -> Response:
        try:
            return page(request, account, new_key=accounts.make_key(account, label))
        except ChatcoreError as error:
            return page(request, account, error)

    @router.post("/account/keys/revoke")
    def revoke_key(account: OwnAccount, digest: Field) -> Response:
        accounts.revoke_key(account, digest)
        return RedirectResponse("/account", 303)

    @router.post("/sign-out")
    def sign_out(request: Request, account: OwnAccount) -> Response:
        accounts.sign_out(account, request.cookies[COOKIE])
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(COOKIE, prefix.get() or "/")
        return response

    def room(request: Request, **news: str) -> Response:
        link = f"{url_for_others(request)}/join/{accounts.invitation()}"
        code = segno.make_qr(link).svg_inline(omitsize=True, light="#fff", title="QR code")
        people = [(each, app.store.count_bytes(each.id)) for each in accounts.all()]
        return show("room", error=None, link=link, code=code, people=people, **news)

    @router.get("/room")
    def room_page(request: Request, account: OwnAccount) -> Response:
        require_admin(account)
        return room(request)

    @router.post("/room/reset")
    def reset(request: Request, account: OwnAccount, name: Field) -> Response:
        require_admin(account)
        return room(request, done=f"{name} can now sign in with {accounts.reset(name)}")

    @router.post("/room/invitation")
    def renew_invitation(account: OwnAccount) -> Response:
        accounts.renew_invitation(by=account)
        return RedirectResponse("/room", 303)

    @router.post("/room/remove")
    def remove(account: OwnAccount, name: Field) -> Response:
        require_admin(account)
        with app.cleaner.deleting(REMOVED):
            accounts.remove(name)
        return RedirectResponse("/room", 303)

    return router
