"""A chat as HTML. What users and models wrote is always escaped, never trusted."""

from __future__ import annotations

from functools import lru_cache
from html import escape

from markdown_it import MarkdownIt

from chatcore.chat.answer import Answer
from chatcore.chat.chat import Chat
from chatcore.chat.reading import Reading

# No images: showing one would make a request to an address that the model chose.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_ENDINGS = {"cancelled": "Stopped", "length": "Cut off at the length limit"}


def render_messages(chat: Chat) -> list[dict[str, str]]:
    messages = []
    for index, turn in enumerate(chat.turns):
        is_dropped = index < chat.num_dropped_turns
        note = _line("dropped", "Dropped to make room: the model no longer sees this turn.")
        question = _line("question", turn.question) + (note if is_dropped else "")
        messages.append({"role": "user", "content": _one_block(question)})
        messages.append({"role": "assistant", "content": _one_block(_render_answer(turn.answer))})
    return messages


def render_reading(reading: Reading | None) -> str:
    if reading is None:
        return ""
    progress, document = reading.progress, reading.document
    reason = progress.finish_reason
    reused, done = progress.progress
    total = progress.num_prompt_tokens
    if reason is None:
        status = f"Reading: {done:,} of {total:,} tokens. You can ask already."
    elif reason == "length":
        how = "found in the cache" if reused == total - 1 else "read once"
        status = f"Ready: {total:,} tokens, {how}."
    else:
        status = f"{progress.error or 'Stopped.'} The rest is read with your next question."
    bar = f'<progress aria-label="Reading" value="{done}" max="{total}"></progress>'
    parts = (
        _line("name", document.name),
        bar,
        _line("status", status),
        render_notice(document.warning),
    )
    return f'<div class="document">{"".join(parts)}</div>'


def render_notice(text: str | None) -> str:
    return f'<div class="notice" role="alert">{escape(text)}</div>' if text else ""


def _render_answer(answer: Answer) -> str:
    reason = answer.finish_reason
    html = f'<div class="answer">{_render_markdown(answer.text)}</div>'
    if reason is None:
        done = 100 * answer.progress.num_done_tokens // answer.num_prompt_tokens
        waiting = f"Reading… {done}%" if 0 < done < 100 else "…"
        return html if answer.text else _line("status", waiting)
    ending = f"{_ENDINGS[reason]} · " if reason in _ENDINGS else ""
    return html + render_notice(answer.error) + _line("receipt", f"{ending}{answer.receipt}")


@lru_cache(maxsize=1024)
def _render_markdown(text: str) -> str:
    html: str = _MARKDOWN.render(text)
    return html


def _line(css_class: str, text: str) -> str:
    return f'<div class="{css_class}">{escape(text)}</div>'


def _one_block(html: str) -> str:
    """Gradio reads its messages as Markdown, which leaves a single line of HTML alone."""
    return html.translate({ord(character): f"&#{ord(character)};" for character in "\n\r\t"})
