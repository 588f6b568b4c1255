"""Small pieces of HTML. Each escapes the text that it is given."""

from __future__ import annotations

from html import escape
from pathlib import PurePath

from chatcore.retrieval.passages import Passage
from chatcore_ui.web.static_files import STATIC


def line(css_class: str, text: str) -> str:
    return f'<div class="{css_class}" dir="auto">{escape(text)}</div>'


def notice(text: str | None) -> str:
    return f'<div class="notice" role="alert">{escape(text)}</div>' if text else ""


def icon(name: str) -> str:
    return f'<svg class="icon" aria-hidden="true"><use href="{STATIC}/icons.svg#{name}"/></svg>'


def button(action: str, text: str, /, css_class: str = "", label: str = "", **data: object) -> str:
    """The page's script finds `action` in its table, and gives it `data`."""
    return _button(action, escape(text), css_class, label, data)


def icon_button(action: str, icon_name: str, label: str, **data: object) -> str:
    return _button(action, icon(icon_name), "tool", label, data)


def _button(action: str, html: str, css_class: str, label: str, data: dict[str, object]) -> str:
    attributes = {"class": css_class, "title": label, "aria-label": label, "data-action": action}
    attributes |= {f"data-{name}": str(value) for name, value in data.items()}
    pairs = (f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f'<button type="button" {" ".join(pairs)}>{html}</button>'


def link(passage: Passage, css_class: str, html: str) -> str:
    return f'<div class="{css_class}" {opens(passage)}>{html}</div>'


def opens(passage: Passage) -> str:
    """Make the attributes of an element that opens the passage in the pane."""
    target = "{}-{}-{}".format(*passage)
    return f'data-action="passage" data-passage="{target}" role="button" tabindex="0"'


def short_name(model: str) -> str:
    """Leave out a model's owner, or its folder on the server."""
    return PurePath(model).name
