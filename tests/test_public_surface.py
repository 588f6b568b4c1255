"""What a release has offered keeps working. A line of public_surface.txt is never removed."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import chatcore
from chatcore import session
from chatcore_ui.api.metrics import metrics_routes
from chatcore_ui.api.routes import build_routes
from chatcore_ui.cli.main import app

TESTS = Path(__file__).parent
PINNED = [
    line
    for line in (TESTS / "public_surface.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]


def commands(group, name="chatcore"):
    yield name
    for each in group.params:
        if each.param_type_name == "argument":
            yield f"{name} <{each.name}>"
        else:
            yield " ".join([name, *each.opts, *([f"${each.envvar}"] if each.envvar else [])])
            yield from (f"{name} {opposite}" for opposite in each.secondary_opts)
    for word, command in getattr(group, "commands", {}).items():
        yield from commands(command, f"{name} {word}")


def routes(opened):
    for route in [*build_routes(opened).routes, *metrics_routes(opened).routes]:
        if route.path != "/v1/{path:path}":  # It only says that there is no such route.
            yield from (f"{method} {route.path}" for method in route.methods)


def without_types(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def with_later_keywords(name, signature):
    """A keyword that a later release adds has a line of its own, so that the first line stays."""
    parameters = list(signature.parameters.values())
    while (
        parameters[-1].kind is inspect.Parameter.KEYWORD_ONLY
        and (line := f"{name}({parameters[-1]})") in PINNED
    ):
        parameters.pop()
        yield line
    yield f"{name}{signature.replace(parameters=parameters)}"


def python_names():
    yield from (f"chatcore.{name}" for name in chatcore.__all__)
    yield f"Chatcore{without_types(chatcore.Chatcore)}"
    for kind in (chatcore.Chatcore, session.Chat):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") or name in ("__enter__", "__exit__"):
                yield from with_later_keywords(f"{kind.__name__}.{name}", without_types(method))
    for field in dataclasses.fields(session.Document):
        if not field.name.startswith("_"):
            yield f"Document.{field.name}"


def surface(opened):
    return [*commands(typer.main.get_command(app)), *routes(opened), *python_names()]


def test_it_is_as_pinned(open_chats):
    assert sorted(surface(open_chats().app)) == sorted(PINNED)


def test_the_manual_has_every_flag_route_and_name_and_no_other_flag():
    pages = [TESTS.parent / "README.md", *(TESTS.parent / "docs").glob("*.md")]
    manual = "\n".join(page.read_text("utf-8") for page in pages)
    pattern = r"(?<= )--?[a-z][a-z-]*|(?<= )/[/\w]*\w|(?<=^Chatcore)\.[a-z]\w+\("
    words = {word for line in PINNED for word in re.findall(pattern, line)}
    assert {"--lan", "/v1/models", ".ask_all("} <= words
    assert not {
        word for word in words if not re.search(rf"{re.escape(word)}(?!(?<=\w)[\w-])", manual)
    }
    shown = re.findall(r"chatcore (?:serve|ask|classify|extract|text|bench|cache)\b[^`\n]*", manual)
    assert {flag for command in shown for flag in re.findall(r"--[a-z-]+", command)} <= words
