"""`/v1/embeddings` and `/v1/rerank`, from the encoders that the page searches with."""

import base64
import math
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from chatcore.chat.chats import Chats
from chatcore.errors import RequestError
from chatcore.llm.encoders import Encoders
from chatcore.model.encoder_files import MODELS
from chatcore_ui.api.bodies import parse_body
from chatcore_ui.api.errors import FieldError
from chatcore_ui.api.replies import json_reply
from chatcore_ui.gate import OwnChats

router = APIRouter(prefix="/v1")
MAX_TEXTS = 2048
MAX_CHARACTERS = 1_500_000
_DIMENSIONS = 384
_PIECES_AT_ONCE = 32  # A longer request yields to people's questions, and notices a hang-up.
_LIST = Field(min_length=1, max_length=MAX_TEXTS, fail_fast=True)
_Result = TypeVar("_Result")


class _EmbeddingRequest(BaseModel):
    input: str | Annotated[list[object], Field(min_length=1)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class _Text(BaseModel):
    text: str


class _RerankRequest(BaseModel):
    query: str = Field(min_length=1, max_length=MAX_CHARACTERS)
    documents: Annotated[list[str | _Text], _LIST]
    top_n: int | None = Field(None, ge=0)
    return_documents: bool = True


@router.post("/embeddings")
async def embed(request: Request, chats: OwnChats) -> Response:
    asked = await run_in_threadpool(parse_body, _EmbeddingRequest, await request.body())
    given = [asked.input] if isinstance(asked.input, str) else asked.input
    if len(texts := [each for each in given if isinstance(each, str)]) < len(given):
        raise FieldError(
            "input",
            "input must be text, since this model has other tokens than OpenAI's. "
            "In LangChain, set check_embedding_ctx_length=False.",
        )
    if asked.dimensions not in (None, _DIMENSIONS):
        raise FieldError("dimensions", f"This model's vectors have {_DIMENSIONS} dimensions.")
    found = await _by_piece(
        request, chats, "input", texts, lambda it, pieces: list(it.embed(pieces))
    )
    data = []
    for index, pieces in enumerate(found):
        total = np.sum([vector * num_tokens for vector, num_tokens in pieces], axis=0)
        vector = (total / np.linalg.norm(total)).astype("<f4")
        is_packed = asked.encoding_format == "base64"
        embedding = base64.b64encode(vector.tobytes()).decode() if is_packed else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    body = {"object": "list", "model": MODELS["embedder"], "data": data, "usage": _usage(found)}
    return await run_in_threadpool(json_reply, body)


@router.post("/rerank")
async def rerank(request: Request, chats: OwnChats) -> Response:
    asked = await run_in_threadpool(parse_body, _RerankRequest, await request.body())
    texts = [each if isinstance(each, str) else each.text for each in asked.documents]
    found = await _by_piece(
        request, chats, "documents", texts, lambda it, pieces: it.relevance(asked.query, pieces)
    )
    logits = [max(logit for logit, _ in pieces) for pieces in found]
    results = [
        {"index": index, "relevance_score": 1 / (1 + math.exp(-logits[index]))}
        | ({"document": {"text": texts[index]}} if asked.return_documents else {})
        for index in sorted(range(len(texts)), key=lambda index: -logits[index])
    ]
    body = {"object": "list", "model": MODELS["reranker"], "usage": _usage(found)}
    return json_reply(body | {"results": results[: asked.top_n or None]})


async def _by_piece(
    request: Request,
    chats: Chats,
    field: str,
    texts: list[str],
    encode: Callable[[Encoders, list[str]], list[_Result]],
) -> list[list[tuple[_Result, int]]]:
    """Encode all of each text. Give the result for each of its pieces, and that piece's tokens."""
    if not (encoders := chats.llm.encoders):
        raise RequestError(
            "This needs the encoders. Run `chatcore models fetch encoders`, and restart."
        )
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
        raise FieldError(
            field,
            f"{field} takes at most {MAX_TEXTS:,} texts, of {MAX_CHARACTERS:,} characters in all.",
        )
    split = await run_in_threadpool(encoders.split, texts)
    pieces, results = [text for each in split for text, _ in each], []
    encoders = encoders.in_background() if len(pieces) > _PIECES_AT_ONCE else encoders
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        if await request.is_disconnected():
            raise RequestError("The client has hung up.")
        results += await run_in_threadpool(
            encode, encoders, pieces[start : start + _PIECES_AT_ONCE]
        )
    in_order = iter(results)
    return [[(next(in_order), num_tokens) for _, num_tokens in each] for each in split]


def _usage(found: list[list[tuple[_Result, int]]]) -> dict[str, int]:
    total = sum(num_tokens for pieces in found for _, num_tokens in pieces)
    return {"prompt_tokens": total, "total_tokens": total}
