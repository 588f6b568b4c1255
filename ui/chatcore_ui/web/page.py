"""The page's layout, and Gradio's settings."""

from __future__ import annotations

import sys
from functools import partial
from html import escape
from importlib.resources import files

import gradio as gr
from fastapi import FastAPI

from chatcore.chat.chats import Chats
from chatcore.documents.limits import MAX_FILE_BYTES
from chatcore_ui.web.actions import Actions
from chatcore_ui.web.render import render_notice
from chatcore_ui.web.rest import stop_loading_timer

# The address holds the chat's id. gr.State would lose it, and holds a connection for each tab.
_NEW_ID = """() => [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0")).join("")"""
_ID_IN_ADDRESS = f"() => location.hash.match(/^#([0-9a-f]{{32}})$/)?.[1] ?? ({_NEW_ID})()"
_PUT_ID_IN_ADDRESS = """(id) => {
    onhashchange = () => location.reload();
    if (location.hash !== `#${id}`) history[location.hash ? "pushState" : "replaceState"](null, "", `#${id}`);
}"""
# Gradio reloads the page when the server comes back.
_KEEP_DRAFT = "(draft) => { sessionStorage.chatcoreDraft = draft; }"
_KEPT_DRAFT = "(typed) => typed || sessionStorage.chatcoreDraft || ''"
_MARK_SECONDS = 3
_WELCOME = "**Ask a question.**\n\nA document is read once, and later answers start at once."


def mount_page(app: FastAPI, chats: Chats) -> None:
    stop_loading_timer()
    page = _lay_out(chats)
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
        css=_resource("page.css"),
    )


def _lay_out(chats: Chats) -> gr.Blocks:
    page = gr.Blocks(
        title="Chatcore", analytics_enabled=False, fill_width=True, delete_cache=(600, 600)
    )
    with page, gr.Row():
        chat_id = gr.Textbox("", visible=False)
        changes = gr.Textbox("", visible=False)  # Set anew by each action, to refresh the sidebar
        version = gr.Textbox("", visible=False)
        with gr.Column(scale=1, min_width=260):
            gr.HTML(
                f'<h1>Chatcore</h1><div class="status">{escape(chats.assistant.model_name)}</div>'
                + render_notice(chats.assistant.warning),
                elem_id="title",
            )
            upload = gr.File(label="Add a document", height=170, elem_id="upload")
            with gr.Row():
                new_chat = gr.Button("New chat", size="md", min_width=80)
                sample = gr.Button("Try the sample", size="md", min_width=80)
            search = gr.Textbox(
                label="Search",
                placeholder="Search chats",
                show_label=False,
                container=False,
                max_lines=1,
            )
            sidebar = gr.HTML(js_on_load=_resource("sidebar.js"), elem_id="sidebar")
        with gr.Column(scale=3, min_width=320, elem_id="chat"):
            document = gr.HTML(js_on_load=_resource("sources.js"), elem_id="document")
            messages = gr.Chatbot(
                show_label=False,
                height=None,
                placeholder=_WELCOME,
                latex_delimiters=[],
                buttons=[],
                feedback_options=None,
                allow_tags=False,
                elem_id="messages",
            )
            notice = gr.HTML(elem_id="notice")
            password = gr.Textbox(
                label="The file's password, then Enter", type="password", visible=False
            )
            with gr.Row(equal_height=True):
                question = gr.Textbox(
                    label="Question",
                    placeholder="Ask a question",
                    show_label=False,
                    container=False,
                    max_lines=8,
                    autofocus=True,
                    scale=8,
                    min_width=100,
                )
                send = gr.Button("Send", variant="primary", min_width=70)
                stop = gr.Button("Stop", interactive=False, min_width=70)
        with gr.Column(scale=3, min_width=320, elem_id="pane"):
            pane = gr.HTML(elem_id="passage")
            shown_document = gr.Textbox("", visible=False)
            find = gr.Textbox(
                label="Find",
                placeholder="Find in this document",
                show_label=False,
                container=False,
                max_lines=1,
            )
            mentions = gr.HTML(elem_id="mentions")

        parts: dict[str, gr.Component] = {
            "chat_id": chat_id,
            "changes": changes,
            "upload": upload,
            "document": document,
            "messages": messages,
            "notice": notice,
            "password": password,
            "question": question,
            "stop": stop,
        }
        actions = Actions(chats, parts)
        listen = partial(gr.on, show_progress="hidden", api_visibility="private")
        act = partial(listen, outputs=list(parts.values()), trigger_mode="multiple")
        page.load(None, outputs=chat_id, js=_ID_IN_ADDRESS)
        page.load(None, question, question, js=_KEPT_DRAFT)
        question.change(None, question, js=_KEEP_DRAFT)
        new_chat.click(None, outputs=chat_id, js=_NEW_ID)
        chat_id.change(None, chat_id, js=_PUT_ID_IN_ADDRESS)
        act(chat_id.change, actions.open, chat_id)
        act(version.change, actions.refresh, chat_id)
        act([question.submit, send.click], actions.ask, [chat_id, question])
        act(upload.upload, actions.upload, [chat_id, upload])
        act(password.submit, actions.unlock, [chat_id, password])
        act(document.clear, actions.detach, chat_id)
        listen(
            document.click,
            actions.show_passage,
            None,
            [pane, shown_document],
            trigger_mode="always_last",
        )
        listen(
            [chat_id.change, sidebar.click], None, None, [pane, shown_document], js="() => ['', '']"
        )
        listen(
            [find.change, shown_document.change],
            actions.find,
            [shown_document, find],
            mentions,
            trigger_mode="always_last",
        )
        act(sample.click, actions.use_sample, chat_id)
        act(sidebar.click, actions.choose, chat_id)
        listen(stop.click, actions.stop, chat_id, trigger_mode="multiple")
        listen(question.input, actions.notice_typing, chat_id, trigger_mode="once")
        refreshes = [changes.change, search.change, gr.Timer(_MARK_SECONDS).tick]
        listen(
            refreshes,
            actions.list,
            [chat_id, search],
            [sidebar, version],
            trigger_mode="always_last",
        )
    return page


def _resource(name: str) -> str:
    return (files("chatcore_ui.web") / name).read_text("utf-8")
