"""A chat's turns as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from html import escape

from chatcore.chat.chats import ChatView
from chatcore.chat.export import ENDINGS
from chatcore.library.citations import FROM_EXCERPTS
from chatcore.library.library import Library
from chatcore.llm.generation import Receipt
from chatcore.llm.output_parser import parse_stored
from chatcore.qa.answer import Answer
from chatcore.store.turns import Turn
from chatcore_ui.web.elements import button, icon_button, line, notice, short_name
from chatcore_ui.web.markdown import render_markdown
from chatcore_ui.web.sources import render_evidence, with_citations


def render_ended(library: Library, view: ChatView, turn: Turn) -> str:
    answer, number = turn.answer, view.tree.branch.index(turn.answer_id)
    output = parse_stored(answer.text)
    receipt = Receipt(**answer.receipt) if answer.receipt else None
    cited = (
        library.cite_evidence(library.load_evidence(answer.evidence)) if answer.evidence else None
    )
    small_print = _render_receipt(ENDINGS.get(answer.finish_reason), receipt)
    tools = (
        _stepper(view.tree.children[turn.parent_id], turn.answer_id)
        + icon_button("copy", "copy", "Copy the answer", text=output.text)
        + icon_button("edit", "edit", "Edit the question", id=turn.answer_id)
        + icon_button("regenerate", "again", "Answer again", id=turn.answer_id)
    )
    return (
        f'<article class="turn" data-number="{number}">{line("question", turn.question)}'
        + with_citations(
            lambda text: _render_answer(output.thinking, text, is_final=True), output.text, cited
        )
        + notice(answer.error)
        + (render_evidence(cited) if cited else "")
        + f'<footer><div class="tools">{tools}</div>{small_print}</footer></article>'
    )


def _render_receipt(ending: str | None, receipt: Receipt | None) -> str:
    """One short line, which opens to the rest."""
    reused = f"{receipt.reused_tokens:,} tokens reused" if receipt else None
    summary = " · ".join(filter(None, [ending, reused]))
    figures = [*str(receipt).split(" · "), short_name(receipt.model)] if receipt else []
    # Each figure gets a box of its own, so that lines break only between figures.
    rest = " · ".join(f"<span>{escape(each)}</span>" for each in figures if each)
    return (
        f'<details class="receipt"><summary>{summary}</summary>{rest}</details>' if summary else ""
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
    if answer.can_pause:
        status = f"Paused. {answer.status.rstrip('…')}" if answer.is_paused else answer.status
        action = ("read", "Go on") if answer.is_paused else ("pause", "Pause")
        body = f'<div class="row">{line("status waiting", status)}{button(*action, "small")}</div>'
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
