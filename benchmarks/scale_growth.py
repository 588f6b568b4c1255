"""What one more document costs as a chat grows, and one more prompt as the disk tier grows.

Both are in the CPU time of this whole process, with a tiny model on one thread.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from chatcore.app.app import App
from chatcore.chat.chats import Chats
from chatcore.documents.document import Document
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.settings import Settings
from chatcore.store.store import Store

NUMS_DOCUMENTS = (10, 100, 1000)
NUMS_PROMPTS = (2000, 6000)
_PROMPTS_A_TURN = 20
_PROMPT_TOKENS = 300


def report(folder: Path, model: Path) -> None:
    print(f"\n{'documents attached one by one':36}{'in all':>12}{'each':>12}")
    for count in NUMS_DOCUMENTS:
        seconds = time_attaching(folder / f"{count} documents", model, count)
        print(f"{count:<36,}{seconds:10.2f} s{1000 * seconds / count:9.1f} ms", flush=True)
    print(f"\n{'blocks in the disk tier':36}{'a prompt':>12}{'beside a small tier':>24}")
    for num_blocks, seconds, ratio in time_prompts(folder / "prompts", model):
        print(f"{num_blocks:<36,}{1000 * seconds:9.1f} ms{ratio:22.2f} x", flush=True)


def time_attaching(folder: Path, model: Path, count: int) -> float:
    """Each document is stored, attached and read into the cache before the next."""
    with _opened(Settings(folder, str(model), threads=1)) as chats:
        chat_id, started = chats.create(), time.process_time()
        document_ids = []
        for number in range(count):
            text = f"The heron of report {number} nests by the harbour. " * 10
            document_ids.append(chats.library.add(Document(f"{number}.txt", text, text.encode())))
            chats.attach(chat_id, document_ids[-1])
            reading = chats.library.prefill_of(document_ids)
            while reading and reading.is_busy:
                time.sleep(0.005)
        return time.process_time() - started


def time_prompts(folder: Path, model: Path) -> Iterator[tuple[int, float, float]]:
    """The large tier's blocks, its seconds a prompt, and their ratio to those of a small tier.

    The pool is so small that each prompt pushes an earlier one out to the disk.
    """
    rng = random.Random(0)

    def send(chats: Chats, count: int) -> float:
        started = time.process_time()
        for _ in range(count):
            prompt = [2] * 32 + rng.choices(range(2, 258), k=_PROMPT_TOKENS)
            chats.llm.generate(prompt, GenerationOptions(1), tag=f"chat-{rng.random()}").wait()
        return time.process_time() - started

    settings = Settings(folder / "large", str(model), threads=1, kv_memory=500_000, host_memory=0)
    with _opened(settings) as large:
        for done, count in pairwise((0, *NUMS_PROMPTS)):
            send(large, count - done)
            with _opened(replace(settings, data_dir=folder / f"small {count}")) as small:
                turns = [
                    (send(large, _PROMPTS_A_TURN), send(small, _PROMPTS_A_TURN)) for _ in range(10)
                ]
            on_large, on_small = map(sum, zip(*turns, strict=True))
            num_blocks = sum(1 for _ in settings.cache_folder.glob("*.kv"))
            yield num_blocks, on_large / (len(turns) * _PROMPTS_A_TURN), on_large / on_small


@contextlib.contextmanager
def _opened(settings: Settings) -> Iterator[Chats]:
    with (
        contextlib.closing(Store(settings.data_dir)) as store,
        contextlib.closing(App(LLM(settings), store)) as room,
    ):
        yield room.chats()
