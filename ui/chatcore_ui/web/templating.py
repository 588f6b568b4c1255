"""The plain pages beside the chat, and the fixed parts of the chat page."""

from __future__ import annotations

import time

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from chatcore.errors import ChatcoreError
from chatcore.sizes import format_size
from chatcore.text import counted
from chatcore_ui.api.errors import headers_of, status_of
from chatcore_ui.forwarded import prefix
from chatcore_ui.web.elements import icon
from chatcore_ui.web.response_headers import PRIVATE
from chatcore_ui.web.static_files import STATIC, read_static

_environment = Environment(
    loader=PackageLoader("chatcore_ui.web"), autoescape=True, undefined=StrictUndefined
)
_environment.globals |= {
    "resource": read_static,
    "static": STATIC,
    "icon": icon,
    "prefix": prefix.get,
}
_environment.filters |= {
    "size": format_size,
    "counted": counted,
    "day": lambda seconds: time.strftime("%Y-%m-%d", time.localtime(seconds)),
}


def fill(template: str, **values: object) -> str:
    return _environment.get_template(f"{template}.html").render(values)


def show(template: str, error: ChatcoreError | None = None, **values: object) -> HTMLResponse:
    html = fill(template, error=error, **values)
    if error:
        return HTMLResponse(html, status_of(error), PRIVATE | headers_of(error))
    return HTMLResponse(html, headers=PRIVATE)
