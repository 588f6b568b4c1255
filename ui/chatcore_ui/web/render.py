"""A chat as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from functools import lru_cache
from html import escape

from markdown_it import MarkdownIt

from chatcore.chat.answer import Answer, Receipt
from chatcore.chat.chats import ChatView
from chatcore.chat.library import DocumentView
from chatcore.chat.saver import snapshot
from chatcore.store.chats import SavedAnswer

# No images: showing one would make a request to an address that the model chose.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_ENDINGS = {
    "cancelled": "Stopped",
    "length": "Cut off at the length limit",
    "interrupted": "Cut off: Chatcore stopped while it was answering",
}


def render_messages(view: ChatView, is_saving: bool) -> list[dict[str, str]]:
    messages = []
    for index, turn in enumerate(view.turns):
        question = _line("question", turn.question)
        if index < view.num_dropped_turns:
            question += _line(
                "dropped", "Dropped to make room: the model no longer sees this turn."
            )
        if not view.live or turn is not view.turns[-1]:
            answer = _render_ended(turn.answer)
        elif is_saving or not view.live.finish_reason:
            answer = _render_live(view.live)
        else:
            answer = _render_ended(snapshot(view.live))
        messages.append({"role": "user", "content": _one_block(question)})
        messages.append({"role": "assistant", "content": _one_block(answer)})
    return messages


def render_document(document: DocumentView | None) -> str:
    if document is None:
        return ""
    progress = _render_reading(document.reading) if document.reading else ""
    parts = _line("name", document.name), progress, render_notice(document.warning)
    return f'<div class="document">{"".join(parts)}</div>'


def render_notice(text: str | None) -> str:
    return f'<div class="notice" role="alert">{escape(text)}</div>' if text else ""


def _render_reading(reading: Answer) -> str:
    reason, done, total = (
        reading.finish_reason,
        reading.progress.num_done_tokens,
        reading.num_prompt_tokens,
    )
    if reason is None:
        status = f"Reading: {done:,} of {total:,} tokens. You can ask already."
    elif reason == "length":
        how = "found in the cache" if reading.receipt.computed_tokens == 1 else "read once"
        status = f"Ready: {total:,} tokens, {how}."
    else:
        status = f"{reading.error or 'Stopped.'} The rest is read with your next question."
    return f'<progress aria-label="Reading" value="{done}" max="{total}"></progress>' + _line(
        "status", status
    )


def _render_live(answer: Answer) -> str:
    if answer.text:
        return _render_markdown(answer.text)
    done = 100 * answer.progress.num_done_tokens // answer.num_prompt_tokens
    return _line("status", f"Reading… {done}%" if 0 < done < 100 else "…")


def _render_ended(answer: SavedAnswer) -> str:
    notes = _ENDINGS.get(answer.finish_reason), answer.receipt and str(Receipt(**answer.receipt))
    receipt = _line("receipt", " · ".join(str(note) for note in notes if note))
    return _render_ended_markdown(answer.text) + render_notice(answer.error) + receipt


def _render_markdown(text: str) -> str:
    return f'<div class="answer">{_MARKDOWN.render(text)}</div>'


_render_ended_markdown = lru_cache(maxsize=1024)(_render_markdown)


def _line(css_class: str, text: str) -> str:
    return f'<div class="{css_class}">{escape(text)}</div>'


def _one_block(html: str) -> str:
    """Gradio reads its messages as Markdown, which leaves a single line of HTML alone."""
    return html.translate({ord(character): f"&#{ord(character)};" for character in "\n\r\t"})
