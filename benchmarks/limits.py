"""Tries each limit that is too heavy for the tests, at its value and just over. For Linux."""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import docx
import openpyxl
import pypdfium2
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from chatcore.documents import limits
from chatcore.documents.grids.delimited import MAX_CELL_CHARACTERS
from chatcore.jobs.tables.writing import MAX_XLSX_ROWS
from chatcore.settings import SMALL_MODEL

ADDRESS_SPACE_BYTES = 8_000_000_000
MAX_SECONDS = 600
SENTENCE = "The code word is heron."
SAMPLE = Path(__file__).parents[1] / "data" / "sample.md"


def write_text(path: Path, num_bytes: int) -> None:
    rng, words = random.Random(0), SAMPLE.read_bytes().decode("ascii", "ignore").split()
    with path.open("wb") as file:
        while file.tell() < num_bytes:
            file.write(f"{' '.join(rng.choices(words, k=60))}.\n\n".encode())
        file.seek(num_bytes - 1)
        file.write(b".")
        file.truncate()


def write_pages(path: Path, num_pages: int) -> None:
    figure, pdf = Figure(), pypdfium2.PdfDocument.new()
    figure.text(0.1, 0.5, SENTENCE)
    figure.savefig(path, format="pdf")
    pdf.import_pages(pypdfium2.PdfDocument(path.read_bytes()), [0] * num_pages)
    pdf.save(path)


def write_picture(path: Path, num_pixels: int) -> None:
    image = Image.new("RGB", (10_000, -(-num_pixels // 10_000)), "white")
    ImageDraw.Draw(image).text((500, 500), SENTENCE, "black", font_size=400)
    image.save(path, "PNG")


def word_archive(path: Path) -> zipfile.ZipFile:
    (document := docx.Document()).add_paragraph(SENTENCE)
    document.save(str(path))
    return zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED)


def write_unpacking_to(path: Path, num_bytes: int) -> None:
    with word_archive(path) as archive:
        left = num_bytes - sum(entry.file_size for entry in archive.infolist())
        with archive.open("word/media/film", "w") as part:
            for start in range(0, left, 1 << 20):
                part.write(bytes(min(1 << 20, left - start)))


def write_parts(path: Path, num_parts: int) -> None:
    with word_archive(path) as archive:
        for index in range(len(archive.infolist()), num_parts):
            archive.writestr(f"word/media/{index}", "")


def write_bundle(path: Path, num_files: int) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(num_files):
            archive.writestr(f"{index}.txt", f"{SENTENCE} This is letter {index}.")


def write_sheet(path: Path, num_cells: int) -> None:
    """Only the 1,000th column is filled. A row counts up to its last cell."""
    sheet = (book := openpyxl.Workbook()).worksheets[0]
    for row in range(-(-num_cells // 1000)):
        sheet.cell(row + 1, 1000, SENTENCE)
    book.save(path)


def write_cell(path: Path, num_characters: int) -> None:
    path.write_text(f"id,text\n1,Short\n2,{'x' * num_characters}\n")


def write_rows(path: Path, num_rows: int) -> None:
    """All but the first are empty, and need no model."""
    path.write_text("id,text\n0,Short\n" + "".join(f"{n},\n" for n in range(1, num_rows)))


class Case(NamedTuple):
    limit: int
    write: Callable[[Path, int], None]
    command: str
    cause: str  # What the refusal must say


_CLASSIFY = "classify file --labels a,b --out out.xlsx"
CASES = {
    "bytes": Case(limits.MAX_FILE_BYTES, write_text, "text file", "200 MB"),
    "pages": Case(limits.MAX_PAGES, write_pages, "text file", "10,000"),
    "pixels": Case(limits.MAX_IMAGE_PIXELS, write_picture, "text file", "150,000,000"),
    "unpacked": Case(limits.MAX_UNPACKED_BYTES, write_unpacking_to, "text file", "1 GB"),
    "parts": Case(limits.MAX_ARCHIVE_ENTRIES, write_parts, "text file", "100,000"),
    "bundled": Case(limits.MAX_BUNDLED_FILES, write_bundle, "text file", "1,000 files"),
    "sheet": Case(limits.MAX_SHEET_CELLS, write_sheet, "text file", "100,000,000"),
    "characters": Case(
        limits.MAX_TEXT_CHARACTERS, write_text, "ask file -q Beds? --max-tokens 4", "30,000,000"
    ),
    "cell": Case(MAX_CELL_CHARACTERS, write_cell, _CLASSIFY, f"{MAX_CELL_CHARACTERS:,}"),
    "rows": Case(MAX_XLSX_ROWS, write_rows, _CLASSIFY, "1,048,575"),
}


class Outcome(NamedTuple):
    status: int
    message: str
    seconds: float
    peak_bytes: int  # Of its largest process


def run_capped(command: str, folder: Path, model: str) -> Outcome:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
        signal.alarm(MAX_SECONDS)

    options = {"CHATCORE_MODEL": model, "CHATCORE_DATA_DIR": "data", "CHATCORE_KV_MEMORY": "500MB"}
    started, log = time.perf_counter(), folder / "log"
    with log.open("wb") as errors:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("chatcore"), *command.split()],
            cwd=folder,
            env=os.environ | options,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            preexec_fn=cap,
            start_new_session=True,
        )
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    last_line = log.read_text().strip().rpartition("\n")[2]
    seconds = time.perf_counter() - started
    return Outcome(os.waitstatus_to_exitcode(status), last_line, seconds, usage.ru_maxrss * 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--model", default=SMALL_MODEL, help="a hub name or an absolute path")
    arguments = parser.parse_args()
    print("| Limit | Size | Right | Seconds | Peak MB | Message |\n|---|---|---|---|---|---|")
    all_are_right = True
    for name in arguments.only:
        case = CASES[name]
        for size in (case.limit, case.limit + 1):
            with tempfile.TemporaryDirectory() as folder:
                case.write(Path(folder, "file"), size)
                outcome = run_capped(case.command, Path(folder), arguments.model)
            is_refused = outcome.status == 1 and case.cause in outcome.message
            is_right = is_refused if size > case.limit else outcome.status == 0
            all_are_right &= is_right
            print(
                f"| {name} | {size:,} | {'yes' if is_right else 'NO'} | {outcome.seconds:.0f} "
                f"| {outcome.peak_bytes / 1e6:,.0f} | {outcome.message if outcome.status else ''} |",
                flush=True,
            )
    sys.exit(not all_are_right)


if __name__ == "__main__":
    main()
