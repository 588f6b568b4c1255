"""Adds to the head of Gradio's page what must be there before it starts."""

import re
from functools import cache

from gradio.routes import templates
from jinja2 import ChoiceLoader, DictLoader

from chatcore_ui.web.templating import fill

_PAGE = "frontend/index.html"


@cache
def change_head() -> None:
    """Change the page's template, because Gradio applies its `head` option too late."""
    environment = templates.env
    assert environment.loader
    source = environment.loader.get_source(environment, _PAGE)[0]
    # Browsers open connections for these, though nothing is fetched.
    source = re.sub(r'<link\s[^>]*rel="preconnect"[^>]*>', "", source)
    source = source.replace("<head>", f"<head>{{% raw %}}{fill('chat_head')}{{% endraw %}}", 1)
    environment.loader = ChoiceLoader([DictLoader({_PAGE: source}), environment.loader])
