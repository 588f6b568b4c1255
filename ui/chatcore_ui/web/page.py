"""The page's layout, and Gradio's settings."""

from __future__ import annotations

import sys
from functools import partial
from html import escape
from importlib.resources import files

import gradio as gr
from fastapi import FastAPI

from chatcore.chat.assistant import Assistant
from chatcore.documents.document import MAX_FILE_BYTES
from chatcore_ui.web.actions import Actions
from chatcore_ui.web.render import render_notice

# A tab keeps its chat over a reload. gr.State would not, and holds a connection for each tab.
_CHAT_ID = (
    """() => sessionStorage.chatcoreChat ??= crypto.getRandomValues(new Uint32Array(4)).join("-")"""
)
_WELCOME = (
    "**Ask anything, or add a document.**\n\nIt is read once, and later answers start at once."
)


def mount_page(app: FastAPI, assistant: Assistant) -> None:
    page = _lay_out(assistant)
    # By default Gradio runs one call for each control at a time, which would hide all batching.
    page.max_threads = 256
    page.queue(default_concurrency_limit=None, max_size=1024, api_open=False)
    # Polling each millisecond and summarising each event would take time from the engine.
    page._queue.sleep_when_free = 0.02
    page._queue.ANAYLTICS_CACHE_FREQUENCY = sys.maxsize
    gr.mount_gradio_app(
        app,
        page,
        path="/",
        footer_links=[],
        run_history=False,
        show_error=False,
        enable_monitoring=False,
        ssr_mode=False,
        max_file_size=MAX_FILE_BYTES,
        theme=gr.themes.Default(primary_hue="teal", font=["system-ui", "sans-serif"]),
        css=(files("chatcore_ui.web") / "page.css").read_text("utf-8"),
    )


def _lay_out(assistant: Assistant) -> gr.Blocks:
    page = gr.Blocks(title="Chatcore", analytics_enabled=False, delete_cache=(600, 600))
    with page, gr.Row():
        chat_id = gr.Textbox(visible=False)
        with gr.Column(scale=1, min_width=240):
            gr.HTML(
                f'<h1>Chatcore</h1><div class="status">{escape(assistant.model_name)}</div>'
                + render_notice(assistant.warning),
                padding=False,
            )
            upload = gr.File(label="PDF, text or Markdown", height=150, elem_id="upload")
            sample = gr.Button("Try the sample document")
            document = gr.HTML(padding=False, elem_id="document")
            clear = gr.Button("New chat")
        with gr.Column(scale=3, min_width=320):
            messages = gr.Chatbot(
                show_label=False,
                height="calc(100vh - 170px)",
                placeholder=_WELCOME,
                latex_delimiters=[],
                buttons=[],
                feedback_options=None,
                allow_tags=False,
                elem_id="messages",
            )
            notice = gr.HTML(padding=False, elem_id="notice")
            with gr.Row(equal_height=True):
                question = gr.Textbox(
                    label="Question",
                    placeholder="Ask a question",
                    show_label=False,
                    container=False,
                    max_lines=8,
                    autofocus=True,
                    scale=8,
                    elem_id="question",
                )
                send = gr.Button("Send", variant="primary", min_width=70)
                stop = gr.Button("Stop", interactive=False, min_width=70)

        parts: dict[str, gr.Component] = {
            "upload": upload,
            "document": document,
            "messages": messages,
            "notice": notice,
            "question": question,
            "stop": stop,
        }
        actions = Actions(assistant, parts)
        connect = partial(
            gr.on,
            outputs=list(parts.values()),
            show_progress="hidden",
            trigger_mode="multiple",
            api_visibility="private",
        )
        page.load(None, outputs=chat_id, js=_CHAT_ID)
        connect(chat_id.change, actions.open, chat_id)
        connect([question.submit, send.click], actions.ask, [chat_id, question])
        connect(upload.upload, actions.upload, [chat_id, upload])
        connect(sample.click, actions.use_sample, chat_id)
        connect([clear.click, messages.clear], actions.clear, chat_id)
        connect(stop.click, actions.stop, chat_id, outputs=None)
    return page
