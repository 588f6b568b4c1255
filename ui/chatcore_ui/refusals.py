"""How an error is answered: as a page where a browser has come for one, and else as JSON."""

from __future__ import annotations

import json

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from chatcore.errors import ChatcoreError, RequestError, SignInError
from chatcore_ui.api.errors import FieldError, error_body, headers_of, status_of
from chatcore_ui.web.templating import show


async def error_response(request: Request, error: ChatcoreError) -> Response:
    # Links and forms ask for HTML, and the page's script does not. Some HTTP libraries always do.
    is_api = request.scope["path"].startswith("/v1/")
    if "text/html" in request.headers.get("accept", "") and not is_api:
        return show("refusal", error, needs_sign_in=isinstance(error, SignInError))
    body = json.dumps(error_body(error))  # A message may quote a lone surrogate.
    return Response(body, status_of(error), headers_of(error), "application/json")


async def bad_body_response(request: Request, error: HTTPException) -> Response:
    """FastAPI takes any error in reading a body, such as its being too large, for a parse error."""
    cause = error.__cause__
    return await error_response(
        request, cause if isinstance(cause, ChatcoreError) else RequestError(error.detail)
    )


async def bad_field_response(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    field = str(problem["loc"][-1])
    return await error_response(request, FieldError(field, f"{field}: {problem['msg']}."))
