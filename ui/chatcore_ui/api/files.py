"""`/v1/files`, which is the page's library."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from chatcore.library.library import Library
from chatcore.store.documents import ListedDocument
from chatcore_ui.api.errors import FieldError, blaming
from chatcore_ui.api.file_parts import FILE_PREFIX, add_file, find_file
from chatcore_ui.api.shapes import Json
from chatcore_ui.forms import Posted, parsing
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.response_headers import download_headers

router = APIRouter(prefix="/v1/files")
_PURPOSE = "user_data"


@router.post("")
async def upload(chats: OwnChats, posted: Posted) -> Json:
    if not isinstance(file := posted.get("file"), UploadFile):
        raise FieldError("file", "Send the file as multipart/form-data, in the field file.")
    if posted.get("purpose", _PURPOSE) not in (_PURPOSE, "assistants"):
        raise FieldError("purpose", "The purpose must be user_data or assistants.")
    if "expires_after[seconds]" in posted:
        raise FieldError("expires_after", "Files are kept until they are deleted.")

    def add() -> Json:
        with blaming("file"):
            document_id = add_file(chats.library, file.filename or "file", file.file.read())
        return describe(chats, document_id)

    async with parsing[chats.owner_id]:
        return await run_in_threadpool(add)


@router.get("")
def list_files(
    chats: OwnChats,
    after: str = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
    purpose: str = _PURPOSE,
) -> Json:
    library = chats.library
    documents = library.all() if purpose in (_PURPOSE, "assistants") else []
    documents.sort(key=lambda each: (each.added_at, each.id), reverse=order == "desc")
    if after:
        with blaming("after"):
            last = find_file(library, after)
        documents = documents[documents.index(last) + 1 :] if last in documents else []
    data = [_as_file(library, each) for each in documents[:limit]]
    first_id, last_id = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    ends = {"first_id": first_id, "last_id": last_id, "has_more": len(documents) > limit}
    return {"object": "list", "data": data, **ends}


@router.get("/{file_id}")
def describe(chats: OwnChats, file_id: str) -> Json:
    return _as_file(chats.library, find_file(chats.library, file_id))


@router.get("/{file_id}/content")
def download(chats: OwnChats, file_id: str) -> Response:
    name, content = chats.library.file(find_file(chats.library, file_id).id)
    return Response(content, headers=download_headers(name))


@router.delete("/{file_id}")
def delete(chats: OwnChats, file_id: str) -> Json:
    chats.library.delete(document_id := find_file(chats.library, file_id).id)
    return {"id": FILE_PREFIX + document_id, "object": "file", "deleted": True}


def _as_file(library: Library, document: ListedDocument) -> Json:
    return {
        "id": FILE_PREFIX + document.id,
        "object": "file",
        "bytes": library.file_size(document),
        "created_at": int(document.added_at),
        "filename": document.name,
        "purpose": _PURPOSE,
        "status": "processed",
        "status_details": document.warning or None,
    }
