"""Prints answers as they come, as text or as lines of JSON."""

from __future__ import annotations

import json
from collections import deque

from chatcore.errors import EngineError, JobError, RequestError
from chatcore.jobs.questions import describe_answer
from chatcore.jobs.sources import Source
from chatcore.library.citations import Citation, CitedEvidence
from chatcore.library.library import Library
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.answer import Answer
from chatcore.text import one_line
from chatcore_ui.cli.console import console

_QUESTIONS_AHEAD = 64


def print_answers(
    library: Library, document_ids: list[str], source: Source, max_tokens: int, as_json: bool
) -> None:
    """A question that is refused is reported in its place, and the others go on."""
    ahead: deque[tuple[str, Answer | RequestError]] = deque()
    num_refused = 0

    def print_first() -> None:
        question, answer = ahead.popleft()
        if isinstance(answer, Answer):
            _show_progress(answer)
            (_print_json if as_json else _print_text)(library, question, answer)
        elif as_json:
            print(
                json.dumps({"question": question, "answer": None, "error": str(answer)}), flush=True
            )
        else:
            print(f"Q: {question}\n! {answer}\n", flush=True)

    for item in source.items():
        question = ""
        try:
            if not (question := item.text()).strip():
                raise RequestError("The question is empty.")
            ahead.append(
                (question, library.ask(document_ids, question, GenerationOptions(max_tokens)))
            )
        except RequestError as error:
            ahead.append((question, error))
            num_refused += 1
        # Planning takes a moment for each question, and what has ended need not wait for that.
        while len(ahead) == _QUESTIONS_AHEAD or (ahead and _has_ended(ahead[0][1])):
            print_first()
    while ahead:
        print_first()
    if num_refused:
        raise JobError(f"Of {source.num_rows:,} questions, {num_refused:,} could not be asked.")


def _has_ended(answer: Answer | RequestError) -> bool:
    return not isinstance(answer, Answer) or answer.finish_reason is not None


def _print_text(library: Library, question: str, answer: Answer) -> None:
    print(f"Q: {question}\nA: ", end="", flush=True)
    shown, is_finished = 0, False
    while not is_finished:
        is_finished = answer.wait(0.05)
        piece = answer.text[shown:]
        shown += len(piece)
        print(piece, end="\n" if is_finished else "", flush=True)
    cited = _cited(library, answer)
    lines = [f"! {warning}" for warning in cited.warnings]
    if cited.sources:
        lines.append(f"{cited.heading}:")
        has_several = len({end for end, _ in cited.marks}) > 1 and "\n|" not in answer.text
        for number, each in enumerate(cited.sources, 1):
            ends = [end for end, source in cited.marks if source == number]
            # The answer was printed before its check, so a source names the sentences that it backs.
            backs = "".join(f" (for “…{one_line(answer.text[:end])[-30:]}”)" for end in ends)
            lines.append(_line(each, each.text) + backs * has_several)
    if cited.notes:
        lines += ["Section by section:", *(_line(*note) for note in cited.notes)]
    for line in filter(None, [*lines, cited.scope]):
        print(line, flush=True)
    ending = "Cut off at the length limit · " if answer.finish_reason == "length" else ""
    console.print(f"{ending}{answer.receipt}\n", style="dim")


def _print_json(library: Library, question: str, answer: Answer) -> None:
    answer.wait()
    row = {
        "question": question,
        **describe_answer(library, answer),
        "reused_tokens": answer.receipt.reused_tokens,
        "reused_from": answer.receipt.reused_from,
        "computed_tokens": answer.receipt.computed_tokens,
    }
    print(json.dumps(row), flush=True)


def _show_progress(answer: Answer) -> None:
    """Show the status until the first word. A log gets a line for each section of a summary."""
    told = ""
    with console.status("") as status:
        while not answer.wait(0.05) and not answer.text:
            status.update(answer.status)
            if not console.is_terminal and not answer.generation and answer.status != told:
                console.print(told := answer.status)


def _cited(library: Library, answer: Answer) -> CitedEvidence:
    if answer.error or not answer.evidence:
        raise EngineError(answer.error)
    return library.cite_evidence(answer.evidence)


def _line(citation: Citation, text: str) -> str:
    return f"  [{citation.name}, {citation.place}] {one_line(text)}"
