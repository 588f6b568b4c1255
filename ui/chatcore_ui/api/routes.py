"""`/health` and `/v1`."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from chatcore.app.app import App
from chatcore.chat.chats import Chats
from chatcore.chat.completions import Output
from chatcore.engine.protocol import IsRunning
from chatcore.errors import NotFoundError
from chatcore_ui.api import files, vectors
from chatcore_ui.api.bodies import parse_body
from chatcore_ui.api.completion import Completion
from chatcore_ui.api.errors import FieldError
from chatcore_ui.api.replies import json_reply, stream_reply
from chatcore_ui.api.response_items import RunningResponse, with_citations
from chatcore_ui.api.response_request import RESPONSE_PREFIX, ResponseRequest
from chatcore_ui.api.schema import ChatRequest, TextRequest
from chatcore_ui.api.shapes import ChatShape, TextShape
from chatcore_ui.api.watching import cancel_on_hang_up
from chatcore_ui.forwarded import site_url
from chatcore_ui.gate import OwnChats


def build_routes(app: App) -> APIRouter:
    router = APIRouter()
    # A user's requests start one at a time, so that a burst takes only one shared thread.
    starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @router.get("/health")
    @router.get("/health/live")
    async def health() -> Response:
        if app.llm.engine.call(IsRunning()):
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "the engine has stopped"}, 503)

    @router.get("/health/ready")
    def readiness() -> Response:
        problem = app.why_unready()
        return JSONResponse({"status": problem or "ok"}, 503 if problem else 200)

    started = int(time.time())

    def describe_model() -> dict[str, object]:
        name = app.llm.model_name
        return {"id": name, "object": "model", "created": started, "owned_by": "chatcore"}

    @router.get("/v1/models")
    async def models() -> Response:
        return JSONResponse({"object": "list", "data": [describe_model()]})

    @router.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        if name != app.llm.model_name:
            raise NotFoundError(f"The only model here is {app.llm.model_name}.")
        return JSONResponse(describe_model())

    @router.post("/v1/chat/completions")
    @router.post("/v1/completions")
    async def completions(request: Request, chats: OwnChats) -> Response:
        body, is_chat = await request.body(), "/chat/" in request.url.path
        files_url = f"{site_url(request)}/v1/files"
        async with starting[chats.owner_id]:
            asked, shape, outputs = await run_in_threadpool(_start, chats, body, is_chat, files_url)
        cancel_on_hang_up(outputs, request.receive)
        completion = Completion(outputs, asked.n or 1, shape, chats.llm.model_name)
        if not asked.stream:
            return json_reply(await completion.whole())
        include_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        return stream_reply(completion.chunks(include_usage))

    @router.post("/v1/responses")
    async def respond(request: Request, chats: OwnChats) -> Response:
        body = await request.body()
        async with starting[chats.owner_id]:
            asked = await run_in_threadpool(parse_body, ResponseRequest, body)
            started = await run_in_threadpool(asked.start, chats)
        cancel_on_hang_up([started.output], request.receive)
        running = RunningResponse(chats, started)
        return stream_reply(running.events()) if asked.stream else json_reply(await running.whole())

    @router.get("/v1/responses/{response_id}")
    def get_response(chats: OwnChats, response_id: str, stream: bool = False) -> Response:
        if stream:
            raise FieldError("stream", "A stored response cannot be streamed.")
        stored = chats.responses.get(response_id.removeprefix(RESPONSE_PREFIX))
        return json_reply(with_citations(chats.library, *stored))

    @router.delete("/v1/responses/{response_id}")
    def delete_response(chats: OwnChats, response_id: str) -> Response:
        chats.responses.delete(response_id.removeprefix(RESPONSE_PREFIX))
        return json_reply({"id": response_id, "object": "response", "deleted": True})

    router.routes += [*files.router.routes, *vectors.router.routes]

    @router.api_route("/v1/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def unknown(request: Request, path: str) -> Response:
        raise NotFoundError(f"Chatcore does not offer {request.method} /v1/{path}.")

    return router


def _start(
    chats: Chats, body: bytes, is_chat: bool, files_url: str
) -> tuple[ChatRequest | TextRequest, ChatShape | TextShape, Sequence[Output]]:
    asked = parse_body(ChatRequest, body) if is_chat else parse_body(TextRequest, body)
    shape = (ChatShape if is_chat else TextShape)(chats.library, asked.num_likeliest, files_url)
    return asked, shape, asked.start(chats.library)
