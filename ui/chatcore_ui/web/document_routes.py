"""What the page's script asks of a document."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from chatcore_ui.gate import OwnChats
from chatcore_ui.web.pane import parse_target, render_mentions, render_pane
from chatcore_ui.web.response_headers import download_headers

router = APIRouter(prefix="/page")


@router.get("/passages/{target}")
def show_passage(chats: OwnChats, target: str) -> str:
    return render_pane(chats.library, parse_target(target))


@router.get("/documents/{document_id}/mentions")
def show_mentions(chats: OwnChats, document_id: str, words: str) -> str:
    return render_mentions(document_id, chats.library.get(document_id), words)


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
