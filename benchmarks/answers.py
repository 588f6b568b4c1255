"""How often answers about articles are right, beside two baselines, and what their sources hold.

A folder holds NAME.txt and NAME.jsonl, with a `question` and its `answers` on each line. The
questions in hard_questions.jsonl were written and labelled by a model, about SQuAD's articles.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import statistics
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatcore.app.app import App
from chatcore.documents.document import read_document
from chatcore.library.library import Library
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.template import Message
from chatcore.qa.answer import Answer
from chatcore.qa.evidence import Evidence
from chatcore.qa.excerpts import quote
from chatcore.qa.prompts import with_excerpts
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import Store

HARD_QUESTIONS = Path(__file__).with_name("hard_questions.jsonl")
OPTIONS = GenerationOptions(40)
SUMMARY_OPTIONS = GenerationOptions(150)
NUM_FOREIGN = 5
NUM_TIMED = 3
Row = dict[str, Any]


def holds(text: str, row: Row) -> bool:
    """One of the answers as whole words, or else one from each group of `all`."""

    def plain(words: str) -> str:
        kept = (
            word for word in re.findall(r"\w+", words.lower()) if word not in ("a", "an", "the")
        )
        return f" {' '.join(kept)} "

    groups = row.get("all") or [row["answers"]]
    return all(any(plain(answer) in plain(text) for answer in group) for group in groups)


class Trial:
    def __init__(self, llm: LLM, library: Library, article: Path) -> None:
        self._llm = llm
        self._library = library
        self._ids = [library.add(read_document(article))]
        self._corpus = library.corpus(self._ids)

    def ask(self, rows: list[Row]) -> list[Answer]:
        replies = [self._library.ask(self._ids, row["question"], _options(row)) for row in rows]
        for reply in replies:
            reply.wait()
        return replies

    def score(self, rows: list[Row], num_compared: int) -> Counter[str]:
        """The first `num_compared` are put to the baselines too."""
        counts: Counter[str] = Counter(questions=len(rows))
        baselines = []
        for index, (row, reply) in enumerate(zip(rows, self.ask(rows), strict=True)):
            evidence, is_right = reply.evidence, holds(reply.text, row)
            assert evidence
            shown = " ".join(each.text for each in self._library.cite(evidence.sources))
            counts.update(right=is_right, shown=holds(shown, row), passages=len(evidence.sources))
            counts[
                "right but marked" if is_right else "wrong and marked"
            ] += not evidence.is_supported
            if index < num_compared:
                counts.update(compared=1, both=is_right)
                baselines += [(row, *each) for each in self._baselines(row, evidence).items()]
        for row, name, answer in baselines:
            counts[name] += holds(_text(answer), row)
        return counts

    def _baselines(self, row: Row, evidence: Evidence) -> dict[str, Generation]:
        llm, corpus, question = self._llm, self._corpus, row["question"]
        # Of a long article, the section that search chose stands for the whole.
        prefix = corpus.prefix(evidence.given or next(iter(corpus.contexts)))
        whole = llm.prompter.encode(
            [*prefix.messages[:2], Message("user", question)]
        )  # No examples
        excerpts = quote(corpus, evidence.excerpts or corpus.index.passages[:3])
        alone = llm.prompter.encode([Message("user", with_excerpts(question, excerpts))])
        return {
            "document alone": llm.generate(whole, _options(row), prefix.spans(whole)),
            "excerpt alone": llm.generate(alone, _options(row)),
        }


def _options(row: Row) -> GenerationOptions:
    return SUMMARY_OPTIONS if row.get("kind") == "summary" else OPTIONS


def _text(answer: Generation) -> str:
    answer.wait()
    return answer.text


def load_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def report(name: str, counts: Counter[str]) -> None:
    def shares(total: str, *keys: str) -> str:
        found = (f"{key} {counts[key] / counts[total]:.1%}" for key in keys)
        return f"{counts[total]} {total}: {', '.join(found)}"

    compared = ("compared", "both", "document alone", "excerpt alone")
    parts = [shares("questions", "right", "shown"), shares(*compared) if counts["compared"] else ""]
    print(f"{name}, {'; '.join(filter(None, parts))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path)
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--weights", default="bfloat16")
    parser.add_argument(
        "--questions", type=int, default=40, help="for each article, drawn at random"
    )
    parser.add_argument("--compared", type=int, default=40, help="of those, for the baselines")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    articles, hard_rows = sorted(args.articles.glob("*.txt")), load_rows(HARD_QUESTIONS)
    drawn = [
        random.Random(0).sample(rows, len(rows))
        for rows in (load_rows(a.with_suffix(".jsonl")) for a in articles)
    ]
    total, hard, marked, waits = Counter[str](), Counter[str](), [], []
    settings = Settings(
        Path(), args.model, args.weights, host_memory=0, disk_cache=0, threads=args.threads
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Store(Path(folder))) as store,
        closing(App(LLM(replace(settings, data_dir=Path(folder))), store)) as room,
    ):
        for index, (article, rows) in enumerate(zip(articles, drawn, strict=True)):
            trial = Trial(room.llm, room.library(), article)
            report(article.stem, counts := trial.score(rows[: args.questions], args.compared))
            total.update(counts)
            own = [row for row in hard_rows if row["article"] == article.stem]
            hard.update(trial.score(own, args.compared))
            foreign = trial.ask(drawn[index - 1][:NUM_FOREIGN])
            marked += [not (reply.evidence and reply.evidence.is_supported) for reply in foreign]
            waits += [trial.ask([row])[0].receipt.wait_seconds or 0 for row in rows[-NUM_TIMED:]]
    report("all", total)
    if hard["questions"]:
        report("model-labelled", hard)
    wrong = total["questions"] - total["right"]
    print(f"passages under an answer: {total['passages'] / total['questions']:.1f}")
    print(
        f"marked unsupported: {total['right but marked']} of {total['right']} right answers, "
        f"{total['wrong and marked']} of {wrong} wrong ones, "
        f"{sum(marked)} of {len(marked)} about another article"
    )
    print(f"median wait for a later question: {statistics.median(waits):.2f} s")


if __name__ == "__main__":
    main()
