"""Chats as files to keep: Markdown to read, and JSON with every branch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime

from markdown_it import MarkdownIt

from chatcore.chat.chats import Chats
from chatcore.errors import NotFoundError
from chatcore.library.citations import Citation
from chatcore.llm.output_parser import parse_stored
from chatcore.store.turns import Turn
from chatcore.text import one_line

ENDINGS = {
    "cancelled": "Stopped",
    "length": "Cut off at the length limit",
    "interrupted": "Cut off: Chatcore stopped while it was answering",
}


def as_markdown(chats: Chats, chat_id: str) -> str:
    """Only the branch that goes on is exported."""
    view = chats.view(chat_id)
    blocks = [f"# {view.title or 'New chat'}"]
    if view.documents:
        blocks.append(f"Documents: {', '.join(each.name for each in view.documents.values())}")
    if view.options.instructions:
        blocks += ["## Instructions", _closed(view.options.instructions)]
    for turn in view.turns:
        blocks += ["## Question", _closed(turn.question), "## Answer"]
        blocks.append(_closed(parse_stored(turn.answer.text).text))
        if ending := ENDINGS.get(turn.answer.finish_reason) or turn.answer.error:
            blocks.append(f"*{one_line(ending)}*")
        blocks += (
            f"> {one_line(each.text)} ({each.name}, {each.place})" for each in _sources(chats, turn)
        )
    return "\n\n".join(blocks) + "\n"


def as_json(chats: Chats, chat_id: str) -> dict[str, object]:
    view = chats.view(chat_id, lambda tree: list(tree.parents))
    turns = [
        {
            "id": turn.answer_id,
            "follows": turn.parent_id,
            "asked_at": datetime.fromtimestamp(turn.asked_at, UTC).isoformat(timespec="seconds"),
            "question": turn.question,
            "answer": turn.answer.text,
            "finish_reason": turn.answer.finish_reason,
            "model": (turn.answer.receipt or {}).get("model") or None,
            "sources": [
                {"file": each.name, "place": each.place, "text": each.text}
                for each in _sources(chats, turn)
            ],
        }
        for turn in view.turns
    ]
    return {
        "title": view.title,
        "documents": [each.name for each in view.documents.values()],
        "options": asdict(view.options),
        "turns": turns,
        "branch": view.tree.branch,
    }


def all_as_json(chats: Chats) -> Iterator[dict[str, object]]:
    """Yield one chat at a time, oldest first."""
    for chat_id in chats.ids():
        with contextlib.suppress(NotFoundError):  # It was deleted meanwhile.
            yield as_json(chats, chat_id)


def _closed(markdown: str) -> str:
    """Close a code block that is left open, which would swallow the rest of the file."""
    last = MarkdownIt().parse(f"{markdown}\n\nend")[-1]
    return f"{markdown.removesuffix(chr(10))}\n{last.markup}" if last.type == "fence" else markdown


def _sources(chats: Chats, turn: Turn) -> list[Citation]:
    """Passages that are only the closest are no sources."""
    evidence = chats.library.load_evidence(turn.answer.evidence) if turn.answer.evidence else None
    return chats.library.cite(evidence.sources) if evidence and evidence.is_supported else []
