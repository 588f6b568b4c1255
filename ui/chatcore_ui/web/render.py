"""A chat as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from html import escape

from markdown_it import MarkdownIt

from chatcore.chat.answer import Receipt
from chatcore.chat.basis import explain
from chatcore.chat.chats import ChatView
from chatcore.chat.grounding import Grounding
from chatcore.chat.library import Library
from chatcore.chat.reading import Reading
from chatcore.chat.reply import Reply
from chatcore.chat.saver import snapshot
from chatcore.documents.passages import Passage
from chatcore.store.chats import SavedAnswer
from chatcore_ui.web.sources import link, render_basis

# No images: showing one would make a request to an address that the model chose.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_ENDINGS = {
    "cancelled": "Stopped",
    "length": "Cut off at the length limit",
    "interrupted": "Cut off: Chatcore stopped while it was answering",
}


def render_messages(
    library: Library, view: ChatView, is_saving: bool, ended: dict[int, str]
) -> list[dict[str, str]]:
    """`ended` keeps the HTML of answers that no longer change, from one call to the next."""
    messages = []
    for index, turn in enumerate(view.turns):
        question = _line("question", turn.question)
        if index < view.num_dropped_turns:
            question += _line(
                "dropped", "Dropped to make room: the model no longer sees this turn."
            )
        if not view.live or turn is not view.turns[-1]:
            if turn.answer_id not in ended:
                ended[turn.answer_id] = _render_ended(library, turn.answer)
            answer = ended[turn.answer_id]
        elif is_saving or not view.live.finish_reason:
            answer = _render_live(library, view.live)
        else:
            answer = _render_ended(library, snapshot(view.live))
        messages.append({"role": "user", "content": _one_block(question)})
        messages.append({"role": "assistant", "content": _one_block(answer)})
    return messages


def render_documents(view: ChatView) -> str:
    rows = []
    for document_id, document in view.documents.items():
        name = escape(document.name)
        label = f'title="Take out of this chat" aria-label="Take {name} out of this chat"'
        opener = link(Passage(document_id, 0, 0), "name", name)
        detach = f'<button class="detach" data-id="{document_id}" {label}>✕</button>'
        rows.append(f'<div class="row">{opener}{detach}</div>{render_notice(document.warning)}')
    progress = _render_reading(view.reading) if view.reading and view.reading.parts else ""
    return f'<div class="document">{"".join(rows)}{progress}</div>' if rows else ""


def render_notice(text: str | None) -> str:
    return f'<div class="notice" role="alert">{escape(text)}</div>' if text else ""


def _render_reading(reading: Reading) -> str:
    is_busy, state = reading.is_busy, reading.state
    done, total = state.num_done_tokens, state.num_tokens
    amount = (
        f"{state.num_read_sections} of {state.num_sections} sections"
        if state.num_sections > 1
        else f"{done:,} of {total:,} tokens"
    )
    if is_busy:
        status = f"Reading: {amount}. You can ask already."
    elif state.num_read_sections == state.num_sections:
        status = (
            f"Ready: {total:,} tokens, {'found in the cache' if state.was_cached else 'read once'}."
        )
    else:
        status = f"{state.error} Read so far: {amount}. The rest is read when a question needs it."
    bar = f'<progress aria-label="Reading" value="{done}" max="{total}"></progress>'
    return bar + _line("status", status)


def _render_live(library: Library, reply: Reply) -> str:
    grounding = reply.grounding
    scope = explain(library, grounding).scope if grounding and grounding.mode == "excerpts" else ""
    body = _render_markdown(reply.text) if reply.text else _line("status", reply.status)
    return body + (_line("scope", scope) if scope else "")


def _render_ended(library: Library, answer: SavedAnswer) -> str:
    notes = _ENDINGS.get(answer.finish_reason), answer.receipt and str(Receipt(**answer.receipt))
    receipt = _line("receipt", " · ".join(str(note) for note in notes if note))
    basis = (
        render_basis(explain(library, Grounding.from_json(answer.grounding)))
        if answer.grounding
        else ""
    )
    return _render_markdown(answer.text) + render_notice(answer.error) + basis + receipt


def _render_markdown(text: str) -> str:
    return f'<div class="answer">{_MARKDOWN.render(text)}</div>'


def _line(css_class: str, text: str) -> str:
    return f'<div class="{css_class}">{escape(text)}</div>'


def _one_block(html: str) -> str:
    """Gradio reads its messages as Markdown, which leaves a single line of HTML alone."""
    return html.translate({ord(character): f"&#{ord(character)};" for character in "\n\r\t"})
