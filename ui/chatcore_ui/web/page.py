"""The chat page's layout and controls, in Gradio. static/main.js drives them in the browser."""

from __future__ import annotations

from functools import partial

import gradio as gr
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from chatcore.chat.options import MAX_INSTRUCTION_CHARACTERS, ChatOptions
from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore.errors import NotFoundError
from chatcore_ui.forwarded import prefix
from chatcore_ui.web.elements import icon_button
from chatcore_ui.web.head import change_head
from chatcore_ui.web.static_files import FOLDER, STATIC
from chatcore_ui.web.templating import fill, show

_html = partial(gr.HTML, js_on_load=None, apply_default_css=False)
_module = f'import(new URL("{STATIC}/{{}}.js", document.baseURI))'.format


def mount_page(site: FastAPI) -> None:
    """No listener has a Python function, so Gradio's queue is neither started nor reachable."""
    change_head()
    site.mount(f"/{STATIC}", StaticFiles(directory=FOLDER))
    # A mounted application's lifespan does not run, and that is where the queue's polling starts.
    host = FastAPI(openapi_url=None)
    # These would serve uploads to anyone, or fetch any URL.
    host.mount("/gradio_api", PlainTextResponse("This route is closed.", 403))
    gr.mount_gradio_app(
        host,
        _lay_out(),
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

    async def under_prefix(scope: Scope, receive: Receive, send: Send) -> None:
        """Gradio makes its own addresses from the root path."""
        own = {"root_path": prefix.get(), "path": prefix.get() + scope["path"]}
        await host({**scope, **own}, receive, send)

    site.mount("/", under_prefix)


def _no_such_page(*_: object) -> Response:
    return show("refusal", NotFoundError("There is no such page."))


def _lay_out() -> gr.Blocks:
    with gr.Blocks(title="Chatcore", analytics_enabled=False, fill_width=True) as page:
        with gr.Row(elem_id="app"):
            shell = _html(
                fill("shell", max_file_bytes=MAX_FILE_BYTES),
                js_on_load=f"{_module('main')}.then((main) => main.start(trigger));",
                elem_id="shell",
            )
            _lay_out_chat()
            with gr.Column(elem_id="pane", min_width=0):
                _place("passage")
                _field("Find", "Find in this document", max_lines=1, elem_id="find")
                _place("mentions")
        _lay_out_options(shell)
    return page


def _lay_out_chat() -> None:
    with gr.Column(elem_id="chat", min_width=0):
        _place("header")
        with gr.Column(elem_id="messages", min_width=0):
            _place("history", '<div class="status waiting">Loading…</div>')
            _place("live")
        _html(
            '<div id="notice"></div><div id="uploads" aria-live="polite"></div><div id="alert"></div>',
            elem_id="alerts",
        )
        with gr.Row(elem_id="composer"):
            _html(icon_button("attach", "add", "Add a file"), elem_id="attach")
            _field("Question", "Ask a question", max_lines=8, elem_id="question")
            # Stop never takes the place of Send, where a second click would hit it.
            gr.Button("Stop", size="md", min_width=0, elem_id="stop")
            gr.Button("Send", variant="primary", size="md", min_width=0, elem_id="send")


def _lay_out_options(shell: gr.HTML) -> None:
    usual = ChatOptions()
    with gr.Column(elem_id="options", min_width=0):
        _html("<h2>For this chat</h2>")
        fields = [
            gr.Textbox(
                label="Instructions",
                info=f"Up to {MAX_INSTRUCTION_CHARACTERS:,} characters.",
                placeholder="Answer briefly, in plain words.",
                lines=4,
                max_lines=8,
                interactive=True,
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
            gr.Checkbox(label="Let the model think first", elem_id="thinks"),
        ]
        _place("refusal")
        with gr.Row():
            gr.Button("Cancel", size="md", min_width=0, elem_id="cancel")
            save = gr.Button("Save", variant="primary", size="md", min_width=0)
    call = f"async (...values) => (await {_module('options')}).{{}}(...values)".format
    shell.edit(None, None, fields, js=call("load")).then(None, js=call("reveal"))
    save.click(None, fields, js=call("save"))


def _place(name: str, html: str = "") -> None:
    """The script fills it, and Gradio never draws it again."""
    _html(f'<div id="{name}">{html}</div>', elem_id=f"{name}-box")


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
