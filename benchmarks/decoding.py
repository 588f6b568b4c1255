"""One user's answers with and without drafts, and Python's share of a one-token step."""

from __future__ import annotations

import argparse
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path
from unittest.mock import patch

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.engine.drafts import Drafter
from chatcore.engine.request import Sampling
from chatcore.model.tokenizer import Message
from chatcore.settings import SMALL_MODEL, Settings
from chatcore_kernels.cpu.library import Kernels

ANSWER_TOKENS = 96
TOPICS = ("a river", "an old clock", "a night train", "a painter", "two sisters", "a storm")
Chats = list[list[Message]]


def workloads(text: str) -> dict[str, Chats]:
    paragraphs = [each for each in text.split("\n") if len(each) > 500][:3]

    def about(task: str) -> Chats:
        return [[Message("user", f"{paragraph}\n\n{task}")] for paragraph in paragraphs]

    return {
        "quoting": about("Repeat the text above word for word."),
        "correcting": about("Correct any spelling mistakes, and give the whole text again."),
        "rewording": about("Rewrite the text above in simpler words."),
        "free writing": [[Message("user", f"Write a story about {topic}.")] for topic in TOPICS],
    }


def write(assistant: Assistant, chat: list[Message], temperature: float, drafts: bool) -> Answer:
    options = AnswerOptions(ANSWER_TOKENS, Sampling(temperature, seed=0))
    with nullcontext() if drafts else patch.object(Drafter, "guess", lambda *_: []):
        answer = assistant.answer(assistant.tokenizer.encode_chat(chat), options)
        answer.wait()
    return answer


def compare(assistant: Assistant, chats: Chats, temperature: float) -> str:
    tokens, seconds, same = {False: 0, True: 0}, {False: 0.0, True: 0.0}, 0
    for index, chat in enumerate(chats):
        texts = set()
        for drafts in (False, True)[:: 1 if index % 2 else -1]:  # Neither side always goes first.
            answer = write(assistant, chat, temperature, drafts)
            receipt = answer.receipt
            tokens[drafts] += receipt.answer_tokens - 1
            seconds[drafts] += (receipt.answer_tokens - 1) / (receipt.tokens_per_second or 1)
            texts.add(answer.text)
        same += len(texts) == 1
    plain, drafted = (tokens[drafts] / seconds[drafts] for drafts in (False, True))
    return f"{plain:6.1f} to {drafted:6.1f} tokens/s, {drafted / plain:.2f} times; {same} of {len(chats)} equal"


def python_share(assistant: Assistant, temperature: float) -> float:
    run, native = Kernels.run, []

    def timed(*args: object) -> None:
        started = time.perf_counter()
        run(*args)  # type: ignore[arg-type]
        native.append((started, time.perf_counter()))

    with patch.object(Kernels, "run", timed):
        write(assistant, [Message("user", "Write a long story.")], temperature, drafts=False)
    steps = native[2:]
    return 1 - sum(end - start for start, end in steps[:-1]) / (steps[-1][0] - steps[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path, help="a UTF-8 text file with long paragraphs")
    parser.add_argument("--model", default=SMALL_MODEL)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(
            Assistant(Settings(Path(folder), args.model, host_memory=0, disk_cache=0))
        ) as assistant,
    ):
        for temperature in (0, 0.7):
            print(
                f"temperature {temperature}: Python takes {python_share(assistant, temperature):.1%} of a step"
            )
            for name, chats in workloads(args.document.read_text("utf-8")).items():
                print(f"  {name:14}{compare(assistant, chats, temperature)}", flush=True)


if __name__ == "__main__":
    main()
