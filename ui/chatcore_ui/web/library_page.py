"""The Library's pages, and the routes by which their script changes a collection."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response

from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.templating import show

router = APIRouter()
_PAGE_FILES = 100
_Name = Annotated[str, Body(embed=True)]


@router.get("/library")
def library_page(chats: OwnChats, words: str = "") -> Response:
    found = chats.collections.search(words)
    return show("library", collections=found, words=words, max_file_bytes=MAX_FILE_BYTES)


@router.get("/library/{collection_id}")
def collection_page(
    request: Request,
    chats: OwnChats,
    collection_id: str,
    words: str = "",
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    members = chats.collections.members(collection_id, words)
    members.sort(key=lambda each: not each.problem)
    shown = members[skip : skip + _PAGE_FILES]
    return show(
        "collection",
        collection=chats.collections.get(collection_id),
        members=shown,
        documents=chats.library.describe([each.document_id for each in shown if each.document_id]),
        words=words,
        skip=skip,
        step=_PAGE_FILES,
        total=len(members),
        can_share=request.scope["account"] is not None,
        max_file_bytes=MAX_FILE_BYTES,
    )


@router.post("/page/collections")
def create(chats: OwnChats, name: _Name) -> str:
    return chats.collections.create(name)


@router.put("/page/collections/{collection_id}/name")
def rename(chats: OwnChats, collection_id: str, name: _Name) -> None:
    chats.collections.rename(collection_id, name)


@router.put("/page/collections/{collection_id}/shared")
def share(
    chats: OwnChats, collection_id: str, is_shared: Annotated[bool, Body(embed=True)]
) -> None:
    chats.collections.share(collection_id, is_shared)


@router.delete("/page/collections/{collection_id}")
def delete(chats: OwnChats, collection_id: str) -> None:
    chats.collections.delete(collection_id)


@router.delete("/page/collections/{collection_id}/documents")
def remove_file(chats: OwnChats, collection_id: str, name: str) -> None:
    chats.collections.require_editable(collection_id)
    chats.collections.remove(collection_id, [name])
