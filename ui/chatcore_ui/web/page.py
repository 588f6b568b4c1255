"""The chat page's layout, and Gradio's settings. static/main.js drives it in the browser."""

from __future__ import annotations

import sys
from functools import partial

import gradio as gr
from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from chatcore.chat.options import ChatOptions
from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore.errors import NotFoundError
from chatcore_ui.web import actions
from chatcore_ui.web.elements import icon_button
from chatcore_ui.web.head import change_head
from chatcore_ui.web.plain_blocks import PlainBlocks
from chatcore_ui.web.tab_state import keep_no_tab_state
from chatcore_ui.web.templating import fill, show

_START = 'import("/page/static/main.js").then((main) => main.start(trigger));'
_MAX_EVENTS = 2048
_listen = partial(gr.on, show_progress="hidden", api_visibility="private")
_html = partial(gr.HTML, js_on_load=None, apply_default_css=False)


def mount_page(app: FastAPI) -> None:
    change_head()
    app.mount("/page/static", StaticFiles(packages=[("chatcore_ui.web", "static")]))
    page = _lay_out()
    # By default Gradio runs one call for each control at a time, which would hide all batching.
    page.max_threads = _MAX_EVENTS
    page.queue(default_concurrency_limit=None, max_size=_MAX_EVENTS, api_open=False)
    # Polling each millisecond and summarising each event would take time from the engine.
    page._queue.sleep_when_free = 0.02
    page._queue.progress_update_sleep_when_free = 1  # No handler reports progress through it.
    page._queue.ANAYLTICS_CACHE_FREQUENCY = sys.maxsize
    page._queue.ANALYTICS_MAX_EVENTS = 1  # Gradio would keep a record of the last 10,000.
    gr.mount_gradio_app(
        app,
        page,
        path="/",
        footer_links=[],
        run_history=False,
        show_error=False,
        enable_monitoring=False,
        ssr_mode=False,
        app_kwargs={"exception_handlers": {404: _no_such_page}},
        theme=gr.themes.Default(
            primary_hue="teal",
            font=["system-ui", "sans-serif"],
            font_mono=["ui-monospace", "monospace"],
        ),
    )
    keep_no_tab_state(app)


def _no_such_page(*_: object) -> Response:
    return show("refusal", NotFoundError("There is no such page."))


def _lay_out() -> gr.Blocks:
    page = PlainBlocks(title="Chatcore", analytics_enabled=False, fill_width=True)
    with page:
        with gr.Row(elem_id="app"):
            # The script sends all that the user does as events of this one component.
            shell = _html(
                fill("shell", max_file_bytes=MAX_FILE_BYTES),
                js_on_load=_START,
                elem_id="shell",
            )
            parts = _lay_out_chat()
            _lay_out_pane(shell)
        _lay_out_options(shell)
        _listen(shell.submit, actions.Commands().run, None, parts, trigger_mode="multiple")
    return page


def _lay_out_chat() -> list[gr.HTML]:
    """Return the parts that a command may update."""
    with gr.Column(elem_id="chat", min_width=0):
        header = _html(elem_id="header")
        with gr.Column(elem_id="messages", min_width=0):
            history = _html('<div class="status waiting">Loading…</div>', elem_id="history")
            live = _html(elem_id="live")
        notice = _html(elem_id="notice")
        # These hold, unseen, the numbers of the last command and of the last saved question.
        echo, saved = _html(elem_id="echo"), _html(elem_id="saved")
        _html('<div id="alert" aria-live="polite"></div>', elem_id="alerts")
        with gr.Row(elem_id="composer"):
            _html(icon_button("attach", "add", "Add a file"), elem_id="attach")
            _field("Question", "Ask a question", max_lines=8, elem_id="question")
            gr.Button("Send", variant="primary", size="md", min_width=0, elem_id="send")
            gr.Button("Stop", size="md", min_width=0, elem_id="stop")
    return [header, history, live, notice, echo, saved]


def _lay_out_pane(shell: gr.HTML) -> None:
    with gr.Column(elem_id="pane", min_width=0):
        pane = _html(elem_id="passage")
        document_id = gr.Textbox("", visible=False)
        words = _field("Find", "Find in this document", max_lines=1, elem_id="find")
        mentions = _html(elem_id="mentions")
    latest = partial(_listen, trigger_mode="always_last")
    latest(shell.select, actions.show_passage, None, [pane, document_id])
    latest(
        [words.change, document_id.change], actions.show_mentions, [document_id, words], mentions
    )


def _lay_out_options(shell: gr.HTML) -> None:
    usual = ChatOptions()
    with gr.Column(elem_id="options", min_width=0):
        _html("<h2>For this chat</h2>")
        fields = [
            gr.Textbox("", visible=False),  # The chat's id
            gr.Textbox(
                label="Instructions",
                placeholder="Answer briefly, in plain words.",
                lines=4,
                max_lines=8,
            ),
            gr.Slider(
                0,
                2,
                usual.temperature,
                step=0.05,
                label="Temperature",
                info="Higher is more varied.",
            ),
            gr.Slider(
                0, 1, usual.top_p, step=0.01, label="Top-p", info="Lower keeps to likelier words."
            ),
            gr.Number(usual.max_tokens, label="Longest answer, in tokens", precision=0),
            gr.Checkbox(label="Let the model think first"),
        ]
        with gr.Row():
            cancel = gr.Button("Cancel", size="md", min_width=0)
            save = gr.Button("Save", variant="primary", size="md", min_width=0)
    tell = "() => {{ dispatchEvent(new CustomEvent('chatcore-options', {{detail: {}}})); }}".format
    _listen(shell.edit, actions.load_options, None, fields).success(None, js=tell("true"))
    _listen(save.click, actions.save_options, fields).success(None, js=tell("false"))
    cancel.click(None, js=tell("false"))


def _field(label: str, placeholder: str, max_lines: int, elem_id: str) -> gr.Textbox:
    return gr.Textbox(
        label=label,
        placeholder=placeholder,
        show_label=False,
        container=False,
        max_lines=max_lines,
        min_width=0,
        interactive=True,
        elem_id=elem_id,
    )
