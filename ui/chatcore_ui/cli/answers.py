"""Prints replies as they come, as text or as lines of JSON."""

from __future__ import annotations

import json
from collections import deque

from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.basis import Basis, explain
from chatcore.chat.library import Citation, Library
from chatcore.chat.reply import Reply
from chatcore.errors import EngineError, JobError, RequestError
from chatcore.jobs.questions import describe_reply
from chatcore.jobs.sources import Source
from chatcore.text import one_line
from chatcore_ui.cli.console import console

_QUESTIONS_AHEAD = 64


def print_answers(
    library: Library, document_ids: list[str], source: Source, max_tokens: int, as_json: bool
) -> None:
    """A question that is refused is reported in its place, and the others go on."""
    ahead: deque[tuple[str, Reply | RequestError]] = deque()
    num_refused = 0

    def print_first() -> None:
        question, reply = ahead.popleft()
        if isinstance(reply, Reply):
            (_print_json if as_json else _print_text)(library, question, reply)
        elif as_json:
            print(
                json.dumps({"question": question, "answer": None, "error": str(reply)}), flush=True
            )
        else:
            print(f"Q: {question}\n! {reply}\n", flush=True)

    for item in source.items():
        question = ""
        try:
            if not (question := item.text()).strip():
                raise RequestError("The question is empty.")
            ahead.append((question, library.ask(document_ids, question, AnswerOptions(max_tokens))))
        except RequestError as error:
            ahead.append((question, error))
            num_refused += 1
        if len(ahead) == _QUESTIONS_AHEAD:
            print_first()
    while ahead:
        print_first()
    if num_refused:
        raise JobError(f"Of {source.num_rows:,} questions, {num_refused:,} could not be asked.")


def _print_text(library: Library, question: str, reply: Reply) -> None:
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


def _print_json(library: Library, question: str, reply: Reply) -> None:
    _show_progress(reply)
    reply.wait()
    row = {
        "question": question,
        **describe_reply(library, reply),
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


def _line(citation: Citation, text: str) -> str:
    return f"  [{citation.name}, {citation.place}] {one_line(text)}"
