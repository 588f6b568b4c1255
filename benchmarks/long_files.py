"""Time and memory for files of 30 to 3,000 pages, and the first word while one is still unread."""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import docx
import psutil
import pypdfium2
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from chatcore.app.app import App
from chatcore.documents.document import Document, read_document
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import Store

PAGE_CHARACTERS = 3000
DRAWN_PAGES = 300  # Drawing is slow, so a longer PDF repeats these.


def draw_table(figure: Figure, rng: random.Random, is_ruled: bool) -> None:
    rows = [["Item", *map(str, range(2020, 2025))]]
    rows += [[f"Item {n}", *(f"{rng.randrange(10**6):,}" for _ in range(5))] for n in range(20)]
    xs, ys = [0.1 + 0.13 * n for n in range(7)], [0.52 - 0.02 * n for n in range(len(rows) + 1)]
    for y, row in zip(ys[1:], rows, strict=True):
        for x, cell in zip(xs[1:], row, strict=True):
            figure.text(x - 0.005, y + 0.005, cell, ha="right")
    rules = [([x, x], [ys[0], ys[-1]]) for x in xs] + [([xs[0], xs[-1]], [y, y]) for y in ys]
    for rule in rules if is_ruled else ():
        figure.add_artist(Line2D(*rule, linewidth=0.5))


def write_files(folder: Path, sentences: list[str], num_pages: int) -> list[Path]:
    rng = random.Random(num_pages)
    pages = [". ".join(rng.choices(sentences, k=60))[:PAGE_CHARACTERS] for _ in range(num_pages)]
    pdf, word, html = (folder / f"{num_pages}.{kind}" for kind in ("pdf", "docx", "html"))
    with rc_context({"pdf.use14corefonts": True, "text.parse_math": False}), PdfPages(pdf) as file:
        for index, page in enumerate(pages[:DRAWN_PAGES]):
            figure, has_table = Figure((8.5, 11)), index % 3 == 2
            text = page[: PAGE_CHARACTERS // 2 if has_table else None].encode("ascii", "ignore")
            figure.text(0.1, 0.9, textwrap.fill(text.decode(), 90), va="top")
            figure.text(0.5, 0.04, f"Page {index + 1}")
            if has_table:
                draw_table(figure, rng, is_ruled=index % 2 == 0)
            file.savefig(figure)
    drawn, whole = pypdfium2.PdfDocument(pdf.read_bytes()), pypdfium2.PdfDocument.new()
    while len(whole) < num_pages:
        whole.import_pages(drawn)
    whole.save(pdf)
    document = docx.Document()
    end = document.add_paragraph()  # Appending would search the whole body each time.
    for page in pages:
        for paragraph in textwrap.wrap(page, 600):
            end.insert_paragraph_before(paragraph)
    document.save(str(word))
    html.write_text("<html>" + "".join(f"<p>{page}" for page in pages), "utf-8")
    return [pdf, word, html]


def read_and_watch(path: Path) -> Document:
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_document, path)
        while not reading.done():
            with suppress(psutil.Error):
                workers = (each for each in psutil.Process().children() if "-P" in each.cmdline())
                peak = max(peak, *(each.memory_info().rss for each in workers), 0)
            time.sleep(0.02)
    seconds, num_tables = time.perf_counter() - started, len(reading.result().tables)
    print(
        f"{path.name}: read in {seconds:.2f} s and {peak / 1e6:.0f} MB, with {num_tables} tables",
        flush=True,
    )
    return reading.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file, whose sentences fill the pages")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--weights", default="bfloat16")
    args = parser.parse_args()
    sentences = " ".join(args.text.read_text("utf-8").split()).split(". ")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pdfs = []
        for num_pages in (30, 300, 3000):
            pdf, *_ = [read_and_watch(path) for path in write_files(folder, sentences, num_pages)]
            pdfs.append(pdf)
        llm = LLM(Settings(folder, args.model, args.weights, disk_cache=0))
        with closing(Store(folder)) as store, closing(App(llm, store)) as room:
            chats = room.chats()
            for pdf in pdfs:
                chat_id, started = chats.create(), time.perf_counter()
                chats.attach(chat_id, chats.library.add(pdf))
                asked = time.perf_counter()
                reply = chats.ask(
                    chat_id,
                    f"What about {' '.join(sentences[9].split()[:6])}?",
                    GenerationOptions(1),
                )
                reply.wait()
                if reply.error:
                    sys.exit(reply.error)
                print(
                    f"{pdf.name}: indexed in {asked - started:.2f} s, "
                    f"first word {time.perf_counter() - asked:.2f} s after asking"
                )
                chats.pause(chat_id)


if __name__ == "__main__":
    main()
