"""`chatcore ask`."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from chatcore.documents.document import read_document
from chatcore.errors import EngineError, RequestError
from chatcore.settings import Settings
from chatcore_ui.cli import options
from chatcore_ui.cli.console import console, warn
from chatcore_ui.cli.startup import running

if TYPE_CHECKING:
    from chatcore.chat.answer import Answer


def ask(
    file: Annotated[Path, typer.Argument(help="A PDF, text or Markdown file.")],
    question: Annotated[
        list[str] | None, typer.Option("--question", "-q", help="A question. Repeat it for more.")
    ] = None,
    questions: Annotated[
        Path | None, typer.Option(help="A text file with one question a line.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON line a question.")
    ] = False,
    max_tokens: Annotated[
        int, typer.Option(envvar="CHATCORE_MAX_TOKENS", min=1, help="The longest answer.")
    ] = 512,
    model: options.ModelOption = None,
    data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR,
    weights: options.WeightsOption = None,
    kv_memory: options.KvMemoryOption = None,
    host_memory: options.HostMemoryOption = None,
    disk_cache: options.DiskCacheOption = None,
    threads: options.ThreadsOption = None,
) -> None:
    """Answer questions about a document, which is read once for all of them."""
    texts = _gather_questions(question or [], questions)
    document = read_document(file)
    warn(document.warning)
    settings = Settings(
        data_dir, model, weights, kv_memory, host_memory, disk_cache, threads=threads
    )
    with running(settings, status_if_terminated=143) as chats:
        from chatcore.chat.assistant import AnswerOptions

        document_id = chats.library.add(document)
        reading = chats.library.read(document_id)
        answers = chats.library.ask(document_id, texts, AnswerOptions(max_tokens))
        _show_progress(document.name, reading)
        for text, answer in zip(texts, answers, strict=True):
            (_print_json if as_json else _print_text)(text, answer)


def _gather_questions(given: list[str], path: Path | None) -> list[str]:
    if not all(text.strip() for text in given):
        raise RequestError("A question is empty.")
    lines = read_document(path).text.split("\n") if path else []
    texts = given + [line.strip() for line in lines if line.strip()]
    if not texts:
        raise RequestError(
            "There is no question. Give one with -q, or a file of them with --questions."
        )
    return texts


def _show_progress(name: str, reading: Answer) -> None:
    started, total = time.perf_counter(), reading.num_prompt_tokens
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=total)
        while not reading.wait(0.1):
            bar.update(task, completed=reading.progress.num_done_tokens)
    _raise_if_failed(reading)
    seconds, cached = time.perf_counter() - started, reading.receipt.reused_tokens
    console.print(f"Read {name} in {seconds:.1f} s: {total:,} tokens, {cached:,} of them cached")


def _print_text(question: str, answer: Answer) -> None:
    print(f"Q: {question}\nA: ", end="", flush=True)
    shown, is_finished = 0, False
    while not is_finished:
        is_finished = answer.wait(0.05)
        piece = answer.text[shown:]
        shown += len(piece)
        print(piece, end="\n" if is_finished else "", flush=True)
    _raise_if_failed(answer)
    ending = "Cut off at the length limit · " if answer.finish_reason == "length" else ""
    console.print(f"{ending}{answer.receipt}\n", style="dim")


def _print_json(question: str, answer: Answer) -> None:
    answer.wait()
    _raise_if_failed(answer)
    row = {
        "question": question,
        "answer": answer.text,
        "finish_reason": answer.finish_reason,
        "reused_tokens": answer.receipt.reused_tokens,
        "reused_from": answer.receipt.reused_from,
        "computed_tokens": answer.receipt.computed_tokens,
    }
    print(json.dumps(row), flush=True)


def _raise_if_failed(answer: Answer) -> None:
    if answer.error:
        raise EngineError(answer.error)
