"""`chatcore ask`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from chatcore.errors import EngineError
from chatcore.settings import DEFAULT_MAX_TOKENS, Settings
from chatcore_ui.cli import options
from chatcore_ui.cli.console import console
from chatcore_ui.cli.files import open_documents
from chatcore_ui.cli.settings_options import ENGINE, takes_settings
from chatcore_ui.cli.startup import running

if TYPE_CHECKING:
    from chatcore.qa.prefill import Prefill


@takes_settings(*ENGINE)
def ask(
    settings: Settings,
    files: Annotated[
        list[Path], typer.Argument(help="Documents of any supported type, or folders of them.")
    ],
    question: Annotated[
        list[str] | None, typer.Option("--question", "-q", help="A question. Repeat it for more.")
    ] = None,
    questions: Annotated[
        Path | None, typer.Option(help="A text file with one question a line, or a table.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON line a question.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help=options.OUT_HELP)] = None,
    column: Annotated[
        str, typer.Option(help="Where --questions is a table: its column.")
    ] = "question",
    overwrite: options.OverwriteOption = False,
    max_tokens: options.MaxTokensOption = DEFAULT_MAX_TOKENS,
    password: options.PasswordOption = "",
) -> None:
    """Answer questions about documents, which are read once for all of them."""
    from chatcore.jobs.journal import Journal, journal_path
    from chatcore.jobs.sources import question_source

    is_old = bool(out and not overwrite and Journal(journal_path(out)).is_of_first_release())
    source = question_source(question or [], questions, column, is_old)
    own = {each.resolve() for each in (questions, out, out and journal_path(out)) if each}
    documents = [
        each
        for path in files
        for each in open_documents(path, password, lambda it: it.resolve() in own)
    ]
    from chatcore.jobs.output import Output
    from chatcore.jobs.questions import Questions
    from chatcore_ui.cli.answers import print_answers
    from chatcore_ui.cli.progress import plan_batch, run_batch

    output = out and Output(out, overwrite, [*files, questions], settings.data_dir)
    with running(settings, status_if_terminated=143) as app:
        document_ids = [app.library().add(document) for document in documents]
        names = {key: each.name for key, each in zip(document_ids, documents, strict=True)}
        library = app.library(names=names)
        batch = output and plan_batch(Questions(document_ids, max_tokens), source, output)
        # Of a long document, only the sections that the questions need are read.
        if len(library.corpus(document_ids).contexts) == 1:
            shown = ", ".join(names.values()) if len(names) <= 5 else f"{len(names):,} files"
            _show_progress(shown, library.prefill(document_ids))
        if batch and output:
            run_batch(library, batch, output)
        else:
            print_answers(library, document_ids, source, max_tokens, as_json)


def _show_progress(name: str, prefill: Prefill) -> None:
    (part,) = prefill.parts.values()
    started, total = time.perf_counter(), part.num_prompt_tokens
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=total)
        while not part.wait(0.1):
            bar.update(task, completed=part.progress.num_done_tokens)
    if part.error:
        raise EngineError(part.error)
    seconds, cached = time.perf_counter() - started, part.receipt.reused_tokens
    console.print(f"Read {name} in {seconds:.1f} s: {total:,} tokens, {cached:,} of them cached")
