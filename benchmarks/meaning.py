"""What the encoders cost: in the wait for an answer, a first read, memory, and others' streams.

ARTICLE.txt has its questions in ARTICLE.jsonl.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import psutil

from chatcore.app.app import App
from chatcore.documents.document import Document, read_document
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.template import Message
from chatcore.qa import judge
from chatcore.qa.plan import plan_answer
from chatcore.retrieval.query import make_query
from chatcore.retrieval.search import DocumentIndex, Index
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import Store

NUM_QUESTIONS = 20
NUM_DOCUMENTS = 1000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def stream(llm: LLM, meanwhile: Callable[[], object]) -> str:
    prompt = llm.prompter.encode([Message("user", "Tell a story.")])
    generation, times = llm.generate(prompt, GenerationOptions(80, ignore_eos=True)), []
    generation.on_change = lambda: times.append(time.perf_counter())
    while not generation.tokens:
        time.sleep(0.01)
    meanwhile()
    generation.wait()
    gap = max(later - earlier for earlier, later in pairwise(times))
    return f"{generation.receipt.tokens_per_second:.1f} tokens/s, longest gap {gap:.2f} s"


def measure(app: App, document: Document, questions: list[str]) -> None:
    llm, library, process = app.llm, app.library(), psutil.Process()
    if not (encoders := llm.encoders):
        raise SystemExit("Run `chatcore models fetch encoders` first.")
    alone, before = stream(llm, lambda: None), process.memory_info().rss
    print(f"loading the encoders: {seconds(judge.prepare, encoders):.1f} s")
    corpus = library.corpus(ids := [library.add(document)])
    embedding = seconds(corpus.wait_for_vectors)

    def plan(question: str, by_meaning: bool = True) -> None:
        plan_answer(question, [], corpus, llm.prompter, encoders=encoders if by_meaning else None)

    added = [seconds(plan, each) - seconds(plan, each, False) for each in questions]
    print(
        f"added before the first word: median {statistics.median(added):.2f} s, at most {max(added):.2f} s"
    )
    print(f"memory added: {(process.memory_info().rss - before) / 1e6:.0f} MB")
    reading = seconds(lambda: [library.prefill(ids, it).parts[it].wait() for it in corpus.contexts])
    print(f"embedding {embedding:.1f} s, first read {reading:.1f} s: {embedding / reading:.1%}")
    print(f"a stream alone: {alone}")
    print(f"beside five searches: {stream(llm, lambda: list(map(plan, questions[:5])))}")
    copy = library.add(Document("copy.txt", f"{document.text} "))
    print(f"beside an upload: {stream(llm, lambda: library.corpus([copy]))}")

    many = [DocumentIndex(str(number), document) for number in range(NUM_DOCUMENTS)]
    for each in many:
        each.vectors = corpus.index.documents[ids[0]].vectors
    index, vectors = Index(many), encoders.embed(questions)
    times = [
        seconds(index.search, make_query(question).weights, 20) + seconds(index.nearest, vector, 20)
        for question, vector in zip(questions, vectors, strict=True)
    ]
    median = statistics.median(times)
    print(f"searching {len(index.passages):,} passages of {NUM_DOCUMENTS:,} copies: {median:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("article", type=Path)
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--weights")
    args = parser.parse_args()
    lines = args.article.with_suffix(".jsonl").read_text("utf-8").splitlines()
    questions = [json.loads(line)["question"] for line in lines[:NUM_QUESTIONS]]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Store(Path(folder))) as store,
        closing(App(LLM(Settings(Path(folder), args.model, args.weights)), store)) as app,
    ):
        measure(app, read_document(args.article), questions)


if __name__ == "__main__":
    main()
