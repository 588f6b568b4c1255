"""A chat's turns as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from html import escape

from chatcore.chat.chats import ChatView
from chatcore.library.citations import FROM_EXCERPTS
from chatcore.library.library import Library
from chatcore.llm.generation import Receipt
from chatcore.llm.output_parser import parse_stored
from chatcore.qa.answer import Answer
from chatcore.store.turns import Turn
from chatcore_ui.web.elements import icon_button, line, notice, short_name
from chatcore_ui.web.markdown import render_markdown
from chatcore_ui.web.sources import render_evidence, with_citations

_ENDINGS = {
    "cancelled": "Stopped",
    "length": "Cut off at the length limit",
    "interrupted": "Cut off: Chatcore stopped while it was answering",
}
_DROPPED = "Dropped to make room: the model no longer sees this turn."


def render_ended(library: Library, view: ChatView, turn: Turn) -> str:
    answer, number = turn.answer, view.tree.branch.index(turn.answer_id)
    output = parse_stored(answer.text)
    receipt = Receipt(**answer.receipt) if answer.receipt else None
    notes = _ENDINGS.get(answer.finish_reason), receipt, receipt and short_name(receipt.model)
    cited = (
        library.cite_evidence(library.load_evidence(answer.evidence)) if answer.evidence else None
    )
    tools = (
        _stepper(view.tree.children[turn.parent_id], turn.answer_id)
        + icon_button("copy", "copy", "Copy the answer", text=output.text)
        + icon_button("edit", "edit", "Edit the question", id=turn.answer_id)
        + icon_button("regenerate", "again", "Answer again", id=turn.answer_id)
    )
    # Each figure gets a box of its own, so that lines break only between figures.
    figures = [each for note in notes if note for each in str(note).split(" · ")]
    small_print = " · ".join(f"<span>{escape(each)}</span>" for each in figures)
    return (
        f'<article class="turn" data-number="{number}">{line("question", turn.question)}'
        + (line("dropped", _DROPPED) if number < view.num_dropped_turns else "")
        + with_citations(
            lambda text: _render_answer(output.thinking, text, is_final=True), output.text, cited
        )
        + notice(answer.error)
        + (render_evidence(cited) if cited else "")
        + f'<footer><div class="tools">{tools}</div><div class="receipt">{small_print}</div></footer></article>'
    )


def render_live(view: ChatView, answer: Answer) -> str:
    number, question = len(view.tree.branch) - 1, line("question", view.turns[-1].question)
    scope = line("scope", FROM_EXCERPTS) if answer.is_from_excerpts else ""
    thinking, text = answer.thinking, answer.text
    body = (
        _render_answer(thinking, text, is_final=False)
        + (answer.progress and line("status", answer.progress))
        if thinking or text
        else line("status waiting", answer.status)
    )
    return f'<article class="turn is-answering" data-number="{number}">{question}{body}{scope}</article>'


def _render_answer(thought: str, said: str, is_final: bool) -> str:
    html = f'<div class="answer" dir="auto">{render_markdown(said, is_final)}</div>'
    if not thought:
        return html
    summary = f"<summary>{'Thinking' if said or is_final else 'Thinking…'}</summary>"
    return f'<details class="thought">{summary}{line("text", thought)}</details>{html}'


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
