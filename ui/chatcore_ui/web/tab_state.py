"""Keeps Gradio from remembering anything about tabs. The page has no use for it.

Gradio would keep a copy of the layout for each of 10,000 tabs, and add to it, for good, most of the
HTML that the tab was sent: a page of turns at each question, even once it is deleted.
"""

from __future__ import annotations

import gradio as gr
from fastapi import FastAPI
from gradio.routes import App
from gradio.state_holder import SessionState, StateHolder
from starlette.routing import Mount


def keep_no_tab_state(app: FastAPI) -> None:
    """Call this after mounting the page, which creates the state holder."""
    for route in app.routes:
        if isinstance(route, Mount) and isinstance(route.app, App):
            route.app.state_holder = _OneForAll(route.app.get_blocks())


class _Unchanging(SessionState):
    def __setitem__(self, key: int, value: object) -> None:
        pass

    def _update_config(self, key: int) -> None:
        pass

    def _update_value_in_config(self, key: int, value: object) -> None:
        pass


class _OneForAll(StateHolder):
    def __init__(self, page: gr.Blocks) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.set_blocks(page)
        self._state = _Unchanging(page)

    def __getitem__(self, session_id: str) -> SessionState:
        return self._state
