"""Lets an open tab rest, since its browser often shares the engine's cores."""

from functools import cache

from gradio.routes import templates
from jinja2 import ChoiceLoader, DictLoader

_PAGE = "frontend/index.html"
# Gradio's loading timer asks for frames for ever, at a tenth of a core. We show no such timer.
_SCRIPT = """<script>{
    const request = requestAnimationFrame.bind(window), isTimer = /performance.now..-.{1,12}1e3/;
    window.requestAnimationFrame = (draw) => (isTimer.test(draw) ? 0 : request(draw));
}</script>"""


@cache
def stop_loading_timer() -> None:
    """In the page's template, because Gradio runs its `head` option too late."""
    environment = templates.env
    assert environment.loader
    source = environment.loader.get_source(environment, _PAGE)[0]
    changed = DictLoader({_PAGE: source.replace("<head>", f"<head>{_SCRIPT}", 1)})
    environment.loader = ChoiceLoader([changed, environment.loader])
