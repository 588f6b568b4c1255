"""The routes by which files come into a chat or a collection.

Gradio's own uploads would have no owner.
"""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from typing import IO, Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Header, Request

from chatcore.chat.chats import Chats
from chatcore.documents.document import Document, parse_document
from chatcore.errors import RequestError, reporting_os_errors
from chatcore.text import file_name
from chatcore_ui.forms import parsing
from chatcore_ui.gate import OwnChats

router = APIRouter(prefix="/page")
_STALL_SECONDS = 60
_BYTES_IN_MEMORY = 1 << 20
# Each user has a few places, so that a stalled connection does not hold up the rest.
_receiving: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(16))
_threads = ThreadPoolExecutor(thread_name_prefix="upload")


@dataclass
class _Upload:
    name: str = ""
    password: str = ""
    step: str = ""
    is_cancelled: bool = False

    def watch(self, step: str) -> None:
        self.step = step
        if self.is_cancelled:
            raise RequestError(f"{self.name} was cancelled.")

    def parse(self, data: bytes) -> Document:
        document = parse_document(self.name, data, self.password, self.watch)
        self.watch("")
        return document


# These are keyed by their owner, and by the id that the page gave each.
_uploads: dict[tuple[str, str], _Upload] = {}


async def _begin(
    chats: OwnChats, name: str, x_password: Annotated[str, Header()] = "", upload_id: str = ""
) -> AsyncIterator[_Upload]:
    key = chats.owner_id, upload_id
    _uploads[key] = upload = _Upload(file_name(name), unquote(x_password))
    try:
        yield upload
    finally:
        _uploads.pop(key, None)


_Begun = Annotated[_Upload, Depends(_begin)]


@router.post("/chats/{chat_id}/documents")
async def add_to_chat(
    request: Request, chats: OwnChats, chat_id: str, upload: _Begun
) -> str | None:
    """Return what the user should be told, if anything."""

    def add(data: bytes) -> str | None:
        chats.require(chat_id)  # Refusals come before the slow part.
        return _attach(chats, chat_id, upload.parse(data))

    return await _take(request, chats, upload, add)


@router.post("/collections/{collection_id}/documents")
async def add_to_collection(
    request: Request, chats: OwnChats, collection_id: str, upload: _Begun
) -> str | None:
    """Return a line for each file of an archive that cannot be read."""

    def add(data: bytes) -> str | None:
        (collections := chats.collections).require_editable(collection_id)
        if upload.name.lower().endswith(".zip"):
            return "\n".join(
                collections.add_archive(collection_id, upload.name, data, upload.watch)
            )
        if failure := collections.add(collection_id, upload.name, lambda: upload.parse(data)):
            raise failure
        return None

    return await _take(request, chats, upload, add)


@router.get("/uploads/{upload_id}")
async def upload_step(chats: OwnChats, upload_id: str) -> str:
    """Say how far a slow file is, as in "OCR, page 3 of 12"."""
    return _uploads.get((chats.owner_id, upload_id), _Upload()).step


@router.delete("/uploads/{upload_id}")
async def cancel_upload(chats: OwnChats, upload_id: str) -> None:
    """A closed tab does not do this, so that a long scan is not lost to a reload."""
    _uploads.get((chats.owner_id, upload_id), _Upload()).is_cancelled = True


@router.post("/chats/{chat_id}/sample")
def use_sample(chats: OwnChats, chat_id: str) -> None:
    sample = (files("chatcore_ui.web") / "sample.md").read_bytes()
    _attach(chats, chat_id, parse_document("sample.md", sample))


async def _take(
    request: Request, chats: Chats, upload: _Upload, add: Callable[[bytes], str | None]
) -> str | None:
    """Receive the file, and give it to `add` in a thread when the user's turn has come."""

    def in_turn(file: IO[bytes]) -> str | None:
        chats.library.quotas.require_storage(chats.owner_id, file.tell())
        file.seek(0)
        upload.watch("")
        return add(file.read())

    async with _receiving[chats.owner_id]:
        with (
            reporting_os_errors(tempfile.gettempdir()),
            tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file,
        ):
            await _receive(request, upload.name, file)
            async with parsing[chats.owner_id]:
                return await asyncio.get_running_loop().run_in_executor(_threads, in_turn, file)


async def _receive(request: Request, name: str, file: IO[bytes]) -> None:
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks, b""), _STALL_SECONDS):
            file.write(chunk)
    except TimeoutError as error:
        raise RequestError(
            f"Nothing of {name} has arrived for {_STALL_SECONDS} seconds. Send it again."
        ) from error


def _attach(chats: Chats, chat_id: str, document: Document) -> str | None:
    chats.attach(chat_id, document_id := chats.library.add(document))
    stored_name = chats.library.get(document_id).name
    if stored_name == document.name:
        return None
    return f"{document.name} is in your library already, as {stored_name}."
