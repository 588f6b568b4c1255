"""One user's answers with and without drafts, and Python's share of a one-token step."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from chatcore.engine.protocol import Sampling
from chatcore.engine.sampling.drafts import MAX_DRAFT_TOKENS, Drafter
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.template import Message
from chatcore.settings import SMALL_MODEL, Settings
from chatcore_kernels.cpu.library import Kernels

ANSWER_TOKENS = 96
TOPICS = ("a river", "an old clock", "a night train", "a painter", "two sisters", "a storm")
Chats = list[list[Message]]
Guess = Callable[[Drafter, list[int], float, int], list[int]]


def workloads(documents: list[Path]) -> dict[str, Chats]:
    paragraphs = []
    for document in documents:
        lines = document.read_text("utf-8").split("\n")
        paragraphs += [each for each in lines if len(each) > 500][:3]

    def about(task: str) -> Chats:
        return [[Message("user", f"{paragraph}\n\n{task}")] for paragraph in paragraphs]

    return {
        "quoting": about("Repeat the text above word for word."),
        "correcting": about("Correct any spelling mistakes, and give the whole text again."),
        "formalising": about("Rewrite the text above in a more formal tone."),
        "paraphrasing": about("Paraphrase the text above."),
        "simplifying": about("Rewrite the text above in simpler words."),
        "free writing": [[Message("user", f"Write a story about {topic}.")] for topic in TOPICS],
    }


def write(llm: LLM, chat: list[Message], temperature: float, guess: Guess) -> Generation:
    options = GenerationOptions(ANSWER_TOKENS, Sampling(temperature, seed=0))
    with patch.object(Drafter, "guess", guess):
        answer = llm.generate(llm.tokenizer.encode_chat(chat), options)
        answer.wait()
    return answer


def no_guess(_: Drafter, tokens: list[int], least_chance: float, limit: int) -> list[int]:
    return []


def in_hindsight(finished: list[int]) -> Guess:
    """The ceiling of prompt lookup: it always finds the best match, and never guesses wrong."""
    whole = "".join(map(chr, finished))

    def guess(_: Drafter, tokens: list[int], least_chance: float, limit: int) -> list[int]:
        start = end = len(tokens)
        last = min(len(whole), start + min(limit, MAX_DRAFT_TOKENS))
        while end < last and whole.find(whole[start - 1 : end + 1], 0, end) >= 0:
            end += 1
        return finished[start:end]

    return guess


def compare(llm: LLM, chats: Chats, temperature: float) -> str:
    answers: dict[str, list[Generation]] = {"plain": [], "drafted": [], "ceiling": []}
    turns = [("plain", no_guess), ("drafted", Drafter.guess)]
    for chat in chats:
        turns.reverse()  # Neither side always goes first.
        for name, guess in turns:
            answers[name].append(write(llm, chat, temperature, guess))
        finished = llm.tokenizer.encode_chat(chat) + answers["plain"][-1].tokens
        answers["ceiling"].append(write(llm, chat, temperature, in_hindsight(finished)))
    plain, drafted, ceiling = map(_rate, answers.values())
    same = sum(
        len({each.text for each in trio}) == 1 for trio in zip(*answers.values(), strict=True)
    )
    return (
        f"{plain:6.1f} to {drafted:6.1f} tokens/s, {drafted / plain:.2f} times "
        f"(in hindsight {ceiling / plain:.2f}); {same} of {len(chats)} equal"
    )


def _rate(answers: list[Generation]) -> float:
    receipts = [each.receipt for each in answers]
    seconds = sum((each.answer_tokens - 1) / (each.tokens_per_second or 1) for each in receipts)
    return sum(each.answer_tokens - 1 for each in receipts) / seconds


def python_share(llm: LLM, temperature: float) -> float:
    run, native = Kernels.run, []

    def timed(*args: object) -> None:
        started = time.perf_counter()
        run(*args)  # type: ignore[arg-type]
        native.append((started, time.perf_counter()))

    with patch.object(Kernels, "run", timed):
        write(llm, [Message("user", "Write a long story.")], temperature, no_guess)
    steps = native[2:]
    return 1 - sum(end - start for start, end in steps[:-1]) / (steps[-1][0] - steps[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path, nargs="+", help="UTF-8 text with long paragraphs")
    parser.add_argument("--model", default=SMALL_MODEL)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(LLM(Settings(Path(folder), args.model, host_memory=0, disk_cache=0))) as llm,
    ):
        for temperature in (0, 0.7):
            print(
                f"temperature {temperature}: Python takes {python_share(llm, temperature):.1%} of a step"
            )
            for name, chats in workloads(args.documents).items():
                print(f"  {name:14}{compare(llm, chats, temperature)}", flush=True)


if __name__ == "__main__":
    main()
