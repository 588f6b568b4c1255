"""What the page does outside Gradio's queue: its lists, and files coming in and going out.

Gradio's own uploads have no owner, and its timer would cost every idle tab an event.
"""

import asyncio
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Body, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from chatcore.chat import export
from chatcore.chat.chats import Skipped, no_turns
from chatcore.documents.document import parse_document
from chatcore.errors import NotFoundError
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.response_headers import download_headers
from chatcore_ui.web.sidebar import render_sidebar

router = APIRouter(prefix="/page")
_Skip = Annotated[int, Query(ge=0, le=10**9)]
_MAX_NAME_CHARACTERS = 255
# One file at a time for each user, on threads of their own, so that slow ones hold up nobody else.
_uploading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
_parsing = ThreadPoolExecutor(thread_name_prefix="upload")


@router.get("/lists")
def lists(
    request: Request,
    chats: OwnChats,
    chat: str = "",
    words: str = "",
    skip_chats: _Skip = 0,
    skip_documents: _Skip = 0,
    skip_shared: _Skip = 0,
    known: str = "",
) -> dict[str, object]:
    """With the open chat's state. There is no `html` if the tab has it, as `known` tells."""
    skipped = Skipped(skip_chats, skip_documents, skip_shared)
    listing, account = chats.search(words, skipped), request.scope["account"]
    html = render_sidebar(listing, skipped, chat, words, account)
    digest = hashlib.sha256(html.encode()).hexdigest()[:32]
    return chat_state(chats, chat) | ({} if digest == known else {"html": html, "digest": digest})


@router.get("/state")
def chat_state(chats: OwnChats, chat: str = "") -> dict[str, object]:
    """`version` changes with what the chat shows, and is null if there is no such chat."""
    try:
        return {"version": chats.version(chat), "is_answering": chats.is_answering(chat)}
    except NotFoundError:
        return {"version": None}


@router.post("/chats")
def create_chat(chats: OwnChats, about: str = "") -> str:
    return chats.start_about(about) if about else chats.create()


@router.get("/chats/{chat_id}/match")
def find_turn(chats: OwnChats, chat_id: str, words: str) -> int | None:
    return chats.find_turn(chat_id, words)


@router.put("/chats/{chat_id}/title")
def rename_chat(chats: OwnChats, chat_id: str, title: Annotated[str, Body(embed=True)]) -> None:
    chats.rename(chat_id, title)


@router.delete("/chats/{chat_id}")
def delete_chat(chats: OwnChats, chat_id: str) -> None:
    chats.delete(chat_id)


@router.post("/chats/{chat_id}/typing")
def notice_typing(chats: OwnChats, chat_id: str) -> None:
    chats.bring_back(chat_id)


@router.post("/chats/{chat_id}/documents")
async def upload(
    request: Request,
    chats: OwnChats,
    chat_id: str,
    name: str,
    x_password: Annotated[str, Header()] = "",
) -> None:
    def add(data: bytes) -> None:
        chats.require(chat_id)  # Refusals come before the slow part.
        chats.room.require_storage(chats.owner_id, len(data))
        document = parse_document(name[-_MAX_NAME_CHARACTERS:], data, unquote(x_password))
        chats.attach(chat_id, chats.library.add(document))

    async with _uploading[chats.owner_id]:
        await asyncio.get_running_loop().run_in_executor(_parsing, add, await request.body())


@router.post("/chats/{chat_id}/sample")
def use_sample(chats: OwnChats, chat_id: str) -> None:
    sample = parse_document("sample.md", (files("chatcore_ui.web") / "sample.md").read_bytes())
    chats.attach(chat_id, chats.library.add(sample))


@router.get("/chats/{chat_id}/export")
def export_chat(chats: OwnChats, chat_id: str, form: Literal["md", "json"]) -> Response:
    title = chats.view(chat_id, no_turns).title[:80].rstrip("….") or "Chat"
    text = (
        export.as_markdown(chats, chat_id)
        if form == "md"
        else _json(export.as_json(chats, chat_id))
    )
    return Response(text, headers=download_headers(f"{title}.{form}"))


@router.get("/export")
def export_all(chats: OwnChats) -> Response:
    def pieces() -> Iterator[str]:
        yield "["
        for index, chat in enumerate(export.all_as_json(chats)):
            yield f"{',' if index else ''}\n{_json(chat)}"
        yield "\n]\n"

    return StreamingResponse(pieces(), headers=download_headers("chats.json"))


@router.get("/documents/{document_id}")
def download_document(chats: OwnChats, document_id: str) -> Response:
    name, content = chats.library.file(document_id)
    return Response(content, headers=download_headers(name))


@router.put("/documents/{document_id}/shared")
def share(chats: OwnChats, document_id: str, is_shared: Annotated[bool, Body(embed=True)]) -> None:
    chats.library.share(document_id, is_shared)


@router.delete("/documents/{document_id}")
def delete_document(chats: OwnChats, document_id: str) -> None:
    chats.library.delete(document_id)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1)
