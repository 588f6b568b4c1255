"""The routes by which files come into a chat. Gradio's own uploads would have no owner."""

import asyncio
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from typing import IO, Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Header, Request

from chatcore.chat.chats import Chats
from chatcore.documents.document import Document, parse_document
from chatcore.errors import RequestError, reporting_os_errors
from chatcore_ui.gate import OwnChats

router = APIRouter(prefix="/page/chats/{chat_id}")
_MAX_NAME_CHARACTERS = 255
_STALL_SECONDS = 60
_BYTES_IN_MEMORY = 1 << 20
# Each user has a few places, so that neither a stalled connection nor a slow file holds up the rest.
_receiving: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(16))
_parsing: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))
_threads = ThreadPoolExecutor(thread_name_prefix="upload")


@dataclass
class _Upload:
    name: str = ""
    step: str = ""
    is_cancelled: bool = False

    def watch(self, step: str) -> None:
        self.step = step
        if self.is_cancelled:
            raise RequestError(f"{self.name} was cancelled.")


# These are keyed by their owner, and by the id that the page gave each.
_uploads: dict[tuple[str, str], _Upload] = {}


@router.post("/documents")
async def upload(
    request: Request,
    chats: OwnChats,
    chat_id: str,
    name: str,
    x_password: Annotated[str, Header()] = "",
    upload_id: str = "",
) -> str | None:
    """Add the file to the chat, and return what the user should be told, if anything."""
    name = name[-_MAX_NAME_CHARACTERS:]
    state = _uploads[chats.owner_id, upload_id] = _Upload(name)

    def add(file: IO[bytes]) -> str | None:
        chats.require(chat_id)  # Refusals come before the slow part.
        chats.library.quotas.require_storage(chats.owner_id, file.tell())
        file.seek(0)
        state.watch("")
        document = parse_document(name, file.read(), unquote(x_password), state.watch)
        state.watch("")
        return _attach(chats, chat_id, document)

    try:
        async with _receiving[chats.owner_id]:
            with (
                reporting_os_errors(tempfile.gettempdir()),
                tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file,
            ):
                await _receive(request, name, file)
                async with _parsing[chats.owner_id]:
                    return await asyncio.get_running_loop().run_in_executor(_threads, add, file)
    finally:
        _uploads.pop((chats.owner_id, upload_id), None)


@router.get("/uploads/{upload_id}")
async def upload_step(chats: OwnChats, upload_id: str) -> str:
    """Say how far a slow file is, as in "OCR, page 3 of 12"."""
    return _uploads.get((chats.owner_id, upload_id), _Upload()).step


@router.delete("/uploads/{upload_id}")
async def cancel_upload(chats: OwnChats, upload_id: str) -> None:
    """A closed tab does not do this, so that a long scan is not lost to a reload."""
    _uploads.get((chats.owner_id, upload_id), _Upload()).is_cancelled = True


@router.post("/sample")
def use_sample(chats: OwnChats, chat_id: str) -> None:
    sample = (files("chatcore_ui.web") / "sample.md").read_bytes()
    _attach(chats, chat_id, parse_document("sample.md", sample))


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
