"""The two kinds of reply: JSON, and a stream of events."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse

from chatcore_ui.web.response_headers import STREAM


def json_reply(body: object) -> Response:
    """It is written in ASCII, since a lone surrogate that a client has sent is not UTF-8."""
    return Response(json.dumps(body), media_type="application/json")


def stream_reply(events: AsyncIterator[str]) -> Response:
    return StreamingResponse(events, media_type="text/event-stream", headers=STREAM)
