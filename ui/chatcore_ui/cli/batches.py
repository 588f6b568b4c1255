"""`chatcore classify` and `chatcore extract`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from chatcore.errors import JobError
from chatcore.settings import DEFAULT_MAX_TOKENS, Settings
from chatcore.text import split_list
from chatcore_ui.cli import options
from chatcore_ui.cli.settings_options import ENGINE, takes_settings
from chatcore_ui.cli.startup import running

Out = Annotated[Path, typer.Option(help=options.OUT_HELP)]
Instructions = Annotated[str, typer.Option(help="What the model should know or look for.")]


@takes_settings(*ENGINE)
def classify(
    settings: Settings,
    rows: Annotated[Path, typer.Argument(help="A table: CSV, TSV, XLSX, JSON or JSON Lines.")],
    out: Out,
    column: Annotated[str, typer.Option(help="The column with the texts.")] = "text",
    labels: Annotated[
        str, typer.Option(help="With commas between. By default the examples'.")
    ] = "",
    examples: Annotated[
        Path | None, typer.Option(help="A table with the columns text and label.")
    ] = None,
    instructions: Instructions = "",
    overwrite: options.OverwriteOption = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="First report the accuracy on a fifth of the examples, held back."
        ),
    ] = False,
) -> None:
    """Give each row one of some labels, with a confidence."""
    from chatcore.jobs.calls import Calls
    from chatcore.jobs.classify import Classify
    from chatcore.jobs.held_back import HeldBack
    from chatcore.jobs.output import Output
    from chatcore.jobs.sources import read_examples, table_source
    from chatcore_ui.cli.progress import plan_batch, run_batch

    output = Output(out, overwrite, [rows, examples], settings.data_dir)
    given = split_list(labels), read_examples(examples) if examples else [], instructions
    task, trial = Classify(*given), HeldBack(*given) if check else None
    batch = plan_batch(task, table_source(rows, column, output.resumes_first_release), output)
    with running(settings, status_if_terminated=143) as app:
        if trial:
            report = trial.measure(Calls(app.library()))
            print(
                f"Right on {report['accuracy']:.0%} of {report['held_back']:,} held-back examples."
            )
            for each in report["confusions"]:
                print(f"  {each['label']} was taken for {each['taken_for']}: {each['count']:,}")
        run_batch(app.library(), batch, output)


@takes_settings(*ENGINE)
def extract(
    settings: Settings,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A table, or a folder of documents.")
    ],
    out: Out,
    schema: Annotated[Path | None, typer.Option(help="A JSON schema for each result.")] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(help="Instead of a schema, as in carrier,weight:number,sent:date."),
    ] = None,
    column: Annotated[
        str | None, typer.Option(help="The column with the texts.", show_default="the whole row")
    ] = None,
    instructions: Instructions = "",
    max_tokens: options.MaxTokensOption = DEFAULT_MAX_TOKENS,
    overwrite: options.OverwriteOption = False,
    sources: Annotated[
        bool,
        typer.Option("--sources", help="Add a column with the passage that each value comes from."),
    ] = False,
) -> None:
    """Pull fields out of each row, or each document, as JSON that keeps to a schema."""
    from chatcore.jobs.extract import Extract, parse_schema, schema_of_fields
    from chatcore.jobs.output import Output
    from chatcore.jobs.sources import folder_source, table_source
    from chatcore_ui.cli.progress import plan_batch, run_batch

    if bool(schema) == bool(fields):
        raise JobError("Give either --schema or --fields.")
    if column and source.is_dir():
        raise JobError("A folder has no columns. Leave out --column.")
    output = Output(out, overwrite, [source, schema], settings.data_dir)
    try:
        wanted = (
            parse_schema(schema.read_bytes())
            if schema
            else schema_of_fields(split_list(",".join(fields or ())))
        )
    except OSError as error:
        raise JobError(f"{schema} cannot be read: {error.strerror}.") from error

    def is_no_input(path: Path) -> bool:
        return output.is_own(path) or bool(schema and path.samefile(schema))

    if source.is_dir():
        rows = folder_source(source, is_no_input)
    else:
        rows = table_source(source, column, output.resumes_first_release)
    batch = plan_batch(Extract(wanted, instructions, max_tokens, sources), rows, output)
    with running(settings, status_if_terminated=143) as app:
        run_batch(app.library(), batch, output)
