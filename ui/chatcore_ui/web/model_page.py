"""The page on which the model is changed. Where there are accounts, it is the admin's."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from chatcore.accounts.accounts import require_admin
from chatcore.app.switching import Switcher
from chatcore_ui.web.entry_pages import Field
from chatcore_ui.web.response_headers import PRIVATE
from chatcore_ui.web.templating import show


def model_routes(switcher: Switcher) -> APIRouter:
    router = APIRouter(dependencies=[Depends(_require_right)])

    @router.get("/models")
    def models_page(poll: bool = False) -> Response:
        if running := switcher.running:
            return show("switching", switch=running, switcher=switcher)
        if poll:
            # A failure is told once, so it must be left for the page that the user will see.
            return Response(status_code=204, headers=PRIVATE)
        models = switcher.models()
        others = [name for name in switcher.earlier() if name not in (it.name for it in models)]
        values = {"switcher": switcher, "failure": switcher.take_news()}
        return show("models", None, models=models, others=others, **values)

    @router.post("/models")
    def switch(name: Field = "") -> Response:
        switcher.start(name)
        return RedirectResponse("/models", 303)

    @router.post("/models/cancel")
    def cancel() -> Response:
        switcher.cancel()
        return RedirectResponse("/models", 303)

    return router


async def _require_right(request: Request) -> None:
    if account := request.scope["account"]:
        require_admin(account)
