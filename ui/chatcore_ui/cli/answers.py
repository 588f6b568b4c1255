"""Prints a reply, as text or as a line of JSON."""

from __future__ import annotations

import json

from chatcore.chat.basis import Basis, explain
from chatcore.chat.library import Citation, Library
from chatcore.chat.reply import Reply
from chatcore.errors import EngineError
from chatcore_ui.cli.console import console


def print_text(library: Library, question: str, reply: Reply) -> None:
    _show_progress(reply)
    print(f"Q: {question}\nA: ", end="", flush=True)
    shown, is_finished = 0, False
    while not is_finished:
        is_finished = reply.wait(0.05)
        piece = reply.text[shown:]
        shown += len(piece)
        print(piece, end="\n" if is_finished else "", flush=True)
    basis = _basis(library, reply)
    lines = [f"! {warning}" for warning in basis.warnings]
    if basis.sources:
        lines += [f"{basis.heading}:", *(_line(each, each.text) for each in basis.sources)]
    if basis.notes:
        lines += ["Section by section:", *(_line(*note) for note in basis.notes)]
    for line in filter(None, [*lines, basis.scope]):
        print(line, flush=True)
    ending = "Cut off at the length limit · " if reply.finish_reason == "length" else ""
    console.print(f"{ending}{reply.receipt}\n", style="dim")


def print_json(library: Library, question: str, reply: Reply) -> None:
    _show_progress(reply)
    reply.wait()
    basis, grounding = _basis(library, reply), reply.grounding
    assert grounding
    row = {
        "question": question,
        "answer": reply.text,
        "finish_reason": reply.finish_reason,
        "supported": bool(grounding.is_supported),
        "sources": [_span(each) | {"text": each.text} for each in basis.sources],
        "false_quotes": grounding.false_quotes,
        "given": [_span(each) for each in basis.given]
        + [_span(each) | {"note": note} for each, note in basis.notes],
        "reused_tokens": reply.receipt.reused_tokens,
        "reused_from": reply.receipt.reused_from,
        "computed_tokens": reply.receipt.computed_tokens,
    }
    print(json.dumps(row), flush=True)


def _show_progress(reply: Reply) -> None:
    """Until its first word. Away from a terminal, a line for each section of a summary."""
    told = ""
    with console.status("") as status:
        while not reply.wait(0.05) and not reply.text:
            status.update(reply.status)
            if not console.is_terminal and not reply.answer and reply.status != told:
                console.print(told := reply.status)


def _basis(library: Library, reply: Reply) -> Basis:
    if reply.error or not reply.grounding:
        raise EngineError(reply.error)
    return explain(library, reply.grounding)


def _span(citation: Citation) -> dict[str, object]:
    _, start, end = citation.passage
    return {
        "file": citation.name,
        "place": citation.place,
        "page": citation.page or None,
        "start": start,
        "end": end,
    }


def _line(citation: Citation, text: str) -> str:
    return f"  [{citation.name}, {citation.place}] {' '.join(text.split())}"
