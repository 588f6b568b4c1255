"""One page of a chat's turns as HTML, so that a long chat costs no more than a short one."""

from __future__ import annotations

from chatcore.chat.chats import Chats, ChatView
from chatcore.store.turns import TurnTree
from chatcore_ui.web.elements import button, line
from chatcore_ui.web.turns import render_ended
from chatcore_ui.web.welcome import render_welcome

PAGE_TURNS = 20


def page_from(first: int | None, tree: TurnTree) -> list[int]:
    """Choose a page of turns from index `first`. None, or one near the end, gives the last page."""
    last_page = max(0, len(tree.branch) - PAGE_TURNS)
    start = last_page if first is None else min(first, last_page)
    return tree.branch[start : start + PAGE_TURNS]


def render_history(chats: Chats, view: ChatView) -> str:
    """Render the ended turns. A live answer has its own place in the page."""
    if not view.turns:
        return render_welcome(chats, view)
    start, total = view.tree.branch.index(view.turns[0].answer_id), len(view.tree.branch)
    end = start + len(view.turns)
    place = line("status", f"Turns {start + 1:,} to {end:,} of {total:,}")
    earlier = _step("First turns", 0, 0) + _step("Earlier turns", start - PAGE_TURNS, start - 1)
    later = _step("Later turns", end, end) + _step("Last turns", total, total - 1)
    ended = view.turns[:-1] if view.live else view.turns
    return (
        (f'<div class="pager">{place}{earlier}</div>' if start else "")
        + "".join(render_ended(chats.library, view, turn) for turn in ended)
        + (f'<div class="pager later">{place}{later}</div>' if end < total else "")
    )


def _step(text: str, first: int, revealed: int) -> str:
    return button("turns", text, "small", first=max(0, first), revealed=revealed)
