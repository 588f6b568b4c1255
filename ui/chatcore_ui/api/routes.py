"""`/health` and `/v1`."""

from __future__ import annotations

import asyncio
import json
import time
from collections import defaultdict

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import ValidationError

from chatcore.app.app import App
from chatcore.chat.chats import Chats
from chatcore.engine.protocol import IsRunning
from chatcore.errors import NotFoundError, RequestError
from chatcore.llm.generation import Generation
from chatcore_ui.api.completion import Completion
from chatcore_ui.api.errors import FieldError
from chatcore_ui.api.schema import ChatRequest, TextRequest
from chatcore_ui.api.shapes import ChatShape, TextShape
from chatcore_ui.gate import OwnChats


def build_routes(app: App) -> APIRouter:
    router = APIRouter()
    # A user's requests start one at a time, so that a burst takes only one shared thread.
    starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @router.get("/health")
    async def health() -> Response:
        if app.llm.engine.call(IsRunning()):
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "the engine has stopped"}, 503)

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
        async with starting[chats.owner_id]:
            asked, shape, generations = await run_in_threadpool(_start, chats, body, is_chat)
        completion = Completion(
            generations, asked.n or 1, shape, chats.llm.model_name, request.receive
        )
        if not asked.stream:
            return JSONResponse(await completion.whole())
        include_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        return StreamingResponse(
            completion.chunks(include_usage),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache"},
        )

    @router.api_route("/v1/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def unknown(request: Request, path: str) -> Response:
        raise NotFoundError(f"Chatcore does not offer {request.method} /v1/{path}.")

    return router


def _start(
    chats: Chats, body: bytes, is_chat: bool
) -> tuple[ChatRequest | TextRequest, ChatShape | TextShape, list[Generation]]:
    asked = _parse(body, is_chat)
    shape = (ChatShape if is_chat else TextShape)(chats.llm, asked.num_likeliest)
    return asked, shape, chats.complete(asked.prompts(chats.llm))


def _parse(body: bytes, is_chat: bool) -> ChatRequest | TextRequest:
    try:
        fields = json.loads(body)
        return ChatRequest.model_validate(fields) if is_chat else TextRequest.model_validate(fields)
    except ValidationError as error:
        # Of a union's alternatives, the one that matched furthest says the most.
        problem = max(error.errors(), key=lambda found: len(found["loc"]))
        if field := _field_at(problem["loc"]):
            raise FieldError(field, f"{field}: {problem['msg']}.") from error
        raise RequestError(f"The body: {problem['msg']}.") from error
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from error


def _field_at(location: tuple[int | str, ...]) -> str:
    """Name the field as OpenAI does, such as `messages[0].role`, without a union's type names."""
    steps = (step for step in location if step != "str" and "[" not in str(step))
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
