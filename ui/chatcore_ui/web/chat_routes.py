"""What the page does outside Gradio's queue: its lists, and files going out.

Gradio's own timer would cost every idle tab an event.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.responses import StreamingResponse

from chatcore.chat import export
from chatcore.chat.chats import Skipped, no_turns
from chatcore.errors import NotFoundError
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.response_headers import download_headers
from chatcore_ui.web.sidebar import render_sidebar

router = APIRouter(prefix="/page")
_Skip = Annotated[int, Query(ge=0, le=10**9)]
_MAX_SHOWN_DOCUMENTS = 200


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
    shown: str = "",
) -> dict[str, object]:
    """Return the open chat's state, and the sidebar's HTML unless `known` is its digest."""
    skipped = Skipped(skip_chats, skip_documents, skip_shared)
    listing, account = chats.search(words, skipped), request.scope["account"]
    html = render_sidebar(listing, skipped, chat, words, account, chats.llm)
    digest = hashlib.sha256(html.encode()).hexdigest()[:32]
    state = chat_state(chats, chat, shown)
    return state if digest == known else state | {"html": html, "digest": digest}


@router.get("/state")
def chat_state(chats: OwnChats, chat: str = "", shown: str = "") -> dict[str, object]:
    """`version` changes with what the chat shows, and is null if there is no such chat.

    `withdrawn` has those of the `shown` documents that the user may read no longer.
    """
    shown_ids = shown.split()[:_MAX_SHOWN_DOCUMENTS]
    withdrawn = {"withdrawn": sorted(shown_ids - chats.library.describe(shown_ids).keys())}
    try:
        return withdrawn | {
            "version": chats.version(chat),
            "is_answering": chats.is_answering(chat),
        }
    except NotFoundError:
        return withdrawn | {"version": None}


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
