"""How an error is answered: as a page where a browser has come for one, and else as JSON."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from chatcore.errors import ChatcoreError, RequestError, SignInError
from chatcore_ui.api.errors import error_body, headers_of, status_of
from chatcore_ui.web.templating import show


async def error_response(request: Request, error: ChatcoreError) -> Response:
    # Links and forms ask for HTML, and the page's script does not. Some HTTP libraries always do.
    is_api = request.scope["path"].startswith("/v1/")
    if "text/html" in request.headers.get("accept", "") and not is_api:
        return show("refusal", error, needs_sign_in=isinstance(error, SignInError))
    return JSONResponse(error_body(error), status_of(error), headers_of(error))


async def bad_body_response(request: Request, error: HTTPException) -> Response:
    """FastAPI takes any error in reading a body, such as its being too large, for a parse error."""
    cause = error.__cause__
    return await error_response(
        request, cause if isinstance(cause, ChatcoreError) else RequestError(error.detail)
    )
