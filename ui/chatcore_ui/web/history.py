"""One page of a chat's turns as HTML, so that a long chat costs no more than a short one."""

from __future__ import annotations

from chatcore.chat.chats import Chats, ChatView
from chatcore.store.turns import TurnTree
from chatcore_ui.web.elements import button, line
from chatcore_ui.web.turns import render_ended
from chatcore_ui.web.welcome import render_welcome

PAGE_TURNS = 20
_DROPPED = (
    "The chat has grown too long for the model, which no longer sees the turns above this line."
)


def page_from(first: int | None, tree: TurnTree) -> list[int]:
    """Choose a page of turns from index `first`. None, or one near the end, gives the last page."""
    last_page = max(0, len(tree.branch) - PAGE_TURNS)
    start = last_page if first is None else min(first, last_page)
    return tree.branch[start : start + PAGE_TURNS]


class History:
    """One tab's ended turns. Each is rendered once, since citing its sources takes queries."""

    def __init__(self) -> None:
        self._turns: dict[object, str] = {}

    def render(self, chats: Chats, view: ChatView, afresh: bool) -> list[str]:
        """Return an element for each turn, and for what stands between. A live answer is left out."""
        known, self._turns = {} if afresh else self._turns, {}
        if not view.turns:
            return [render_welcome(chats, view)]
        start, total = view.tree.branch.index(view.turns[0].answer_id), len(view.tree.branch)
        end, pieces = start + len(view.turns), []
        for turn in view.turns[:-1] if view.live else view.turns:
            siblings = tuple(view.tree.children[turn.parent_id])
            key = turn.answer_id, siblings, turn.answer.finish_reason, len(turn.answer.text)
            self._turns[key] = known.get(key) or render_ended(chats.library, view, turn)
            pieces.append(self._turns[key])
        if view.num_dropped_turns > start:
            pieces.insert(view.num_dropped_turns - start, line("dropped", _DROPPED))
        place = line("status", f"Turns {start + 1:,} to {end:,} of {total:,}")
        earlier = _step("First turns", 0, 0) + _step("Earlier turns", start - PAGE_TURNS, start - 1)
        later = _step("Later turns", end, end) + _step("Last turns", total, total - 1)
        return [
            *([f'<div class="pager">{place}{earlier}</div>'] if start else ()),
            *pieces,
            *([f'<div class="pager later">{place}{later}</div>'] if end < total else ()),
        ]


def _step(text: str, first: int, revealed: int) -> str:
    return button("turns", text, "small", first=max(0, first), revealed=revealed)
