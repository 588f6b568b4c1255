"""What the page's script asks of a chat. The results come back through the tab's stream."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Path, Response
from fastapi.responses import StreamingResponse

from chatcore.chat import export
from chatcore.chat.chats import no_turns
from chatcore.chat.options import ChatOptions
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.response_headers import download_headers

router = APIRouter(prefix="/page")
_Text = Annotated[str, Body(embed=True)]
_Ids = Annotated[list[str], Body()]
_AnswerId = Annotated[int, Path(ge=1, lt=2**31)]


@router.post("/chats")
def create_chat(chats: OwnChats, about: str = "", collection: str = "") -> str:
    if collection:
        return chats.start_about_collection(collection)
    return chats.start_about(about) if about else chats.create()


@router.post("/chats/{chat_id}/turns")
def ask(chats: OwnChats, chat_id: str, text: _Text) -> None:
    chats.ask(chat_id, text)


@router.put("/chats/{chat_id}/turns/{answer_id}")
def edit(chats: OwnChats, chat_id: str, answer_id: _AnswerId, text: _Text) -> None:
    chats.ask(chat_id, text, instead_of=answer_id)


@router.post("/chats/{chat_id}/turns/{answer_id}/regenerate")
def regenerate(chats: OwnChats, chat_id: str, answer_id: _AnswerId) -> None:
    chats.regenerate(chat_id, answer_id)


@router.post("/chats/{chat_id}/turns/{answer_id}/branch")
def choose_branch(chats: OwnChats, chat_id: str, answer_id: _AnswerId) -> None:
    chats.choose_branch(chat_id, answer_id)


@router.post("/chats/{chat_id}/stop")
def stop(chats: OwnChats, chat_id: str) -> None:
    chats.stop(chat_id)


@router.post("/chats/{chat_id}/pause")
def pause(chats: OwnChats, chat_id: str) -> None:
    chats.pause(chat_id)


@router.post("/chats/{chat_id}/read")
def go_on(chats: OwnChats, chat_id: str) -> None:
    chats.prefill(chat_id)


@router.get("/chats/{chat_id}/files")
def list_files(chats: OwnChats, chat_id: str) -> list[tuple[str, str, bool]]:
    """Give the id and name of each file on offer, and whether it is in the chat."""
    view = chats.view(chat_id, no_turns)
    members = chats.collections.members(view.collection.id) if view.collection else []
    names = {each.document_id: each.name for each in members if each.document_id}
    names |= {key: each.name for key, each in view.documents.items() if key not in names}
    return [(key, name, key in view.documents) for key, name in names.items()]


@router.patch("/chats/{chat_id}/files")
def change_files(chats: OwnChats, chat_id: str, added: _Ids, removed: _Ids) -> None:
    chats.change_documents(chat_id, added, removed)


@router.get("/chats/{chat_id}/options")
def load_options(chats: OwnChats, chat_id: str) -> dict[str, object]:
    options = chats.view(chat_id, no_turns).options
    return asdict(options) | {"can_think": chats.llm.tokenizer.can_think}


@router.put("/chats/{chat_id}/options")
def save_options(chats: OwnChats, chat_id: str, options: ChatOptions) -> None:
    chats.set_options(chat_id, options)


@router.get("/chats/{chat_id}/match")
def find_turn(chats: OwnChats, chat_id: str, words: str) -> int | None:
    return chats.find_turn(chat_id, words)


@router.put("/chats/{chat_id}/title")
def rename_chat(chats: OwnChats, chat_id: str, title: _Text) -> None:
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


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1)
