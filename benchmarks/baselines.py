"""For ablation.py: the same requests on transformers, then on the engine with parts taken away."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM

from chatcore.engine.protocol import Event, Finished, Request, Token
from chatcore.engine.sampling.drafts import Drafter
from chatcore.engine.scheduler import StepPlan
from chatcore.engine.sequence import Sequence
from chatcore.llm.llm import LLM
from chatcore.llm.template import Message
from chatcore.machine import allowed_cores
from chatcore.settings import Settings
from chatcore_kernels import work_list
from chatcore_kernels.batch import BLOCK_TOKENS

DOCUMENT_CHARACTERS = 4800
MAX_ANSWER_TOKENS = 96
WINDOWS_IN_MEMORY = 2
QUESTIONS = (
    "Summarise the text.",
    "What is the text about? Answer in a few words.",
    "Quote the first sentence.",
    "List five facts from the text.",
    "Which numbers does the text give?",
    "Suggest a title.",
    "Explain the main point to a child.",
    "Which places does it name?",
)


class Result(NamedTuple):
    seconds: float
    tokens_per_second: float
    live_share: float  # Of the KV memory that is set aside, over time


@dataclass(frozen=True)
class Stage:
    batch: int = 1
    is_static: bool = False
    is_paged: bool = False
    reuses_prefixes: bool = False
    shares_attention: bool = False
    drafts: bool = False


def _stages() -> Iterator[tuple[str, Stage]]:
    stage = Stage()
    changes: dict[str, dict[str, Any]] = {
        "our kernels, one request at a time": {},
        "+ static batches": {"batch": WINDOWS_IN_MEMORY, "is_static": True},
        "+ continuous batching, whole windows": {"is_static": False},
        "+ paging": {"batch": len(QUESTIONS), "is_paged": True},
        "+ prefix reuse": {"reuses_prefixes": True},
        "+ shared-prefix attention": {"shares_attention": True},
        "+ speculation": {"drafts": True},
    }
    for name, change in changes.items():
        yield name, (stage := replace(stage, **change))


def run_stages(model: str, text: str) -> Iterator[tuple[str, Result]]:
    document = Message("system", text[:DOCUMENT_CHARACTERS])
    for index, (name, stage) in enumerate(_stages()):
        with tempfile.TemporaryDirectory() as folder:
            settings = Settings(Path(folder), model, host_memory=0, disk_cache=0)
            with closing(LLM(settings)) as llm:
                encode = llm.tokenizer.encode_chat
                prompts = [encode([document, Message("user", question)]) for question in QUESTIONS]
                if not index:
                    yield "transformers' generate", _on_transformers(model, prompts)
                yield name, _on_engine(llm, stage, prompts)


def _on_transformers(model: str, prompts: list[list[int]]) -> Result:
    """In float32, which torch runs on every CPU. Its cache grows by copying, so all of it is live."""
    network: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    torch.set_num_threads(allowed_cores())
    started, count = time.perf_counter(), 0
    for prompt in map(torch.tensor, prompts):
        output = network.generate(prompt[None], max_new_tokens=MAX_ANSWER_TOKENS, do_sample=False)
        count += output.shape[1] - len(prompt)
    seconds = time.perf_counter() - started
    torch.set_num_threads(1)
    return Result(seconds, count / seconds, 1)


def _on_engine(llm: LLM, stage: Stage, prompts: list[list[int]]) -> Result:
    engine, tokens = llm.engine, []
    run, live, reserved = engine._engine.runner.run, [], []

    def answer(index: int) -> None:
        def receive(event: Event) -> None:
            if isinstance(event, Token):
                tokens.append(event.id)
            elif isinstance(event, Finished):
                done.set()

        done, scope = threading.Event(), "all" if stage.reuses_prefixes else str(index)
        ends = llm.config.end_tokens
        engine.submit(Request(prompts[index], MAX_ANSWER_TOKENS, scope, end_tokens=ends), receive)
        done.wait()

    def run_and_count(plan: StepPlan) -> dict[Sequence, list[int]]:
        started, result = time.perf_counter(), run(plan)
        seconds = time.perf_counter() - started
        filled = {
            block: min(BLOCK_TOKENS, max(0, len(sequence.tokens) - index * BLOCK_TOKENS))
            for sequence in engine._engine.scheduler.running
            for index, block in enumerate(sequence.block_table)
        }
        windows = stage.batch if stage.is_static else len(engine._engine.scheduler.running)
        room = (
            len(filled) * BLOCK_TOKENS if stage.is_paged else windows * engine._engine.runner.window
        )
        assert room <= WINDOWS_IN_MEMORY * engine._engine.runner.window, (
            "the stages' memory is not equal"
        )
        live.append(seconds * sum(filled.values()))
        reserved.append(seconds * room)
        return result

    with ExitStack() as stack, ThreadPoolExecutor(stage.batch) as clients:
        stack.enter_context(patch.object(engine._engine.runner, "run", run_and_count))
        if not stage.shares_attention:
            stack.enter_context(patch.object(work_list, "MIN_SHARED_BLOCKS", 10**9))
        if not stage.drafts:
            stack.enter_context(patch.object(Drafter, "guess", lambda *_: []))
        started, wave = time.perf_counter(), stage.batch if stage.is_static else len(prompts)
        for first in range(0, len(prompts), wave):
            list(clients.map(answer, range(first, first + wave)))
        seconds = time.perf_counter() - started
    return Result(seconds, len(tokens) / seconds, sum(live) / sum(reserved))
