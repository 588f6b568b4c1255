"""Time and memory for files of 30 and 300 pages, and the first word while one is still unread."""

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
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from chatcore.app.app import App
from chatcore.documents.document import Document, read_document
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import Store

PAGE_CHARACTERS = 3000


def write_files(folder: Path, sentences: list[str], num_pages: int) -> list[Path]:
    rng = random.Random(num_pages)
    pages = [". ".join(rng.choices(sentences, k=60))[:PAGE_CHARACTERS] for _ in range(num_pages)]
    pdf, word, html = (folder / f"{num_pages}.{kind}" for kind in ("pdf", "docx", "html"))
    with rc_context({"pdf.use14corefonts": True, "text.parse_math": False}), PdfPages(pdf) as file:
        for page in pages:
            figure = Figure((8.5, 11))
            figure.text(
                0.1, 0.9, textwrap.fill(page.encode("ascii", "ignore").decode(), 90), va="top"
            )
            file.savefig(figure)
    document = docx.Document()
    for page in pages:
        for paragraph in textwrap.wrap(page, 600):
            document.add_paragraph(paragraph)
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
    print(
        f"{path.name}: read in {time.perf_counter() - started:.2f} s and {peak / 1e6:.0f} MB",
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
        for num_pages in (30, 300):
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
                chats.stop(chat_id)


if __name__ == "__main__":
    main()
