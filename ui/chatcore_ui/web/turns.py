"""A chat's turns as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from html import escape

from chatcore.chat.answer import Receipt
from chatcore.chat.basis import FROM_EXCERPTS, explain
from chatcore.chat.chats import ChatView
from chatcore.chat.grounding import Grounding
from chatcore.chat.library import Library
from chatcore.chat.reply import Reply
from chatcore.chat.thoughts import split_thought
from chatcore.store.turns import Turn
from chatcore_ui.web.elements import icon_button, line, notice
from chatcore_ui.web.markdown import render_markdown
from chatcore_ui.web.sources import render_basis

_ENDINGS = {
    "cancelled": "Stopped",
    "length": "Cut off at the length limit",
    "interrupted": "Cut off: Chatcore stopped while it was answering",
}
_DROPPED = "Dropped to make room: the model no longer sees this turn."


def render_ended(library: Library, view: ChatView, turn: Turn) -> str:
    answer, number = turn.answer, view.tree.branch.index(turn.answer_id)
    notes = _ENDINGS.get(answer.finish_reason), answer.receipt and str(Receipt(**answer.receipt))
    basis = explain(library, Grounding.from_json(answer.grounding)) if answer.grounding else None
    tools = (
        _stepper(view.tree.children[turn.parent_id], turn.answer_id)
        + icon_button("copy", "copy", "Copy the answer", text=split_thought(answer.text).said)
        + icon_button("edit", "edit", "Edit the question", id=turn.answer_id)
        + icon_button("regenerate", "again", "Answer again", id=turn.answer_id)
    )
    # Each figure in a box of its own, so that a line breaks between them
    figures = [each for note in notes if note for each in str(note).split(" · ")]
    receipt = " · ".join(f"<span>{escape(each)}</span>" for each in figures)
    return (
        f'<article class="turn" data-number="{number}">{line("question", turn.question)}'
        + (line("dropped", _DROPPED) if number < view.num_dropped_turns else "")
        + _render_answer(answer.text, is_final=True)
        + notice(answer.error)
        + (render_basis(basis) if basis else "")
        + f'<footer><div class="tools">{tools}</div><div class="receipt">{receipt}</div></footer></article>'
    )


def render_live(view: ChatView, reply: Reply) -> str:
    number, question = len(view.tree.branch) - 1, line("question", view.turns[-1].question)
    scope = line("scope", FROM_EXCERPTS) if reply.is_from_excerpts else ""
    text = reply.text
    body = _render_answer(text, is_final=False) if text else line("status waiting", reply.status)
    return f'<article class="turn is-answering" data-number="{number}">{question}{body}{scope}</article>'


def _render_answer(text: str, is_final: bool) -> str:
    thought, said = split_thought(text)
    summary = "Thinking" if said or is_final else "Thinking…"
    folded = (
        f'<details class="thought"><summary>{summary}</summary>{line("text", thought)}</details>'
    )
    return (
        folded if thought else ""
    ) + f'<div class="answer" dir="auto">{render_markdown(said, is_final)}</div>'


def _stepper(siblings: list[int], answer_id: int) -> str:
    if len(siblings) == 1:
        return ""
    index = siblings.index(answer_id)
    before, after = siblings[index - 1], siblings[(index + 1) % len(siblings)]
    return (
        icon_button("branch", "previous", "Previous version", id=before)
        + f'<span class="version">{index + 1} / {len(siblings)}</span>'
        + icon_button("branch", "next", "Next version", id=after)
    )
