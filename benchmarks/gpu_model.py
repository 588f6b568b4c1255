"""Checks and times a whole model with random weights, for gpu.py."""

from __future__ import annotations

import gc
import queue
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

import gpu_swaps
from chatcore.engine.cache.gpu_pool import GpuPool
from chatcore.engine.client import EngineClient
from chatcore.engine.profiling import bytes_left_for_pool
from chatcore.engine.protocol import Event, Finished, Request, Sampling, Token
from chatcore.engine.sampling import gpu_sampler, sampler
from chatcore.engine.sequence import Sequence
from chatcore.engine.start import CacheOptions, start_engine
from chatcore.engine.step_budget import StepTimes
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import read_config
from chatcore.model.decoder import Decoder
from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import Program, block_bytes
from chatcore_kernels.gpu import self_test
from chatcore_kernels.gpu.backend import TritonBackend
from chatcore_kernels.reference import TorchBackend
from gpu_common import Sizes, goal, relative_error, require

_CHECKED_TOKENS = 4
_PASSES = 16  # Over memory in one timing, so that waiting for the device hardly counts


class _InMemory(Checkpoint):
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__([])
        self._tensors = tensors

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def read(self, name: str, *shape: int) -> Tensor:
        return self._tensors[name]


class RandomModel:
    """transformers runs it first and then leaves the card, which need not hold it twice."""

    def __init__(self, backend: TritonBackend, sizes: Sizes) -> None:
        self._backend, self._sizes = backend, sizes
        tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
        theirs = AutoConfig.for_model("smollm3", **sizes.model, **tokens)
        with tempfile.TemporaryDirectory() as folder:
            theirs.save_pretrained(folder)
            config = read_config(Path(folder))
        self._shape = config.shape
        self_test.check(backend, self_test.Variant(config.shape, config.hidden_size, False))
        print("  ok: the start-up self-test", flush=True)

        torch.manual_seed(0)
        with backend.device:
            model = AutoModelForCausalLM.from_config(theirs, dtype=backend.dtype).eval()
        self._prompt = random.Random(0).choices(range(theirs.vocab_size), k=sizes.prompt_tokens)
        prompt = torch.tensor([self._prompt], device=backend.device)
        with torch.no_grad():
            self._their_logits = model(prompt, logits_to_keep=_CHECKED_TOKENS).logits[0].cpu()

        def generate(count: int) -> float:
            started = time.perf_counter()
            model.generate(prompt, max_new_tokens=count, do_sample=False).cpu()
            return time.perf_counter() - started

        generate(2)
        self._their_rate = sizes.answer_tokens / (generate(1 + sizes.answer_tokens) - generate(1))
        self.decoder = Decoder(config, _InMemory(model.cpu().state_dict()), backend)
        pool_bytes = sizes.pool_bytes
        if backend.device.type == "cuda":
            pool_bytes = min(pool_bytes, bytes_left_for_pool(self.decoder) // 2)
        self._num_blocks = pool_bytes // block_bytes(backend, config.shape)

    def check(self) -> None:
        backend, pool = self._backend, self._pool()
        pool.kv.fill_(torch.nan)
        ours = self._logits(backend.compile(self.decoder.forward, self._shape, pool.kv))
        # Rounding sets the bar: the same weights through torch alone are this far off too.
        reference = TorchBackend(backend.weights, backend.device)
        plain = self._logits(reference.compile(self.decoder.forward, self._shape, pool.kv))
        error, bar = (relative_error(each, self._their_logits) for each in (ours, plain))
        require(
            error < 2 * bar + 1e-3,
            f"logits at the end of a pool of {pool.kv.numel():,} elements are {error:.2%} from "
            f"transformers' (the torch back end's: {bar:.2%})",
        )
        options = Sampling(0.8, top_p=0.9, top_k=200, repetition_penalty=1.2, seed=0)
        drafts: dict[Sequence, list[int]] = {
            Sequence(Request(self._prompt[:n], 1, "", sampling=options)): []
            for n in range(1, 1 + len(ours))
        }
        on_host = sampler.sample_step(ours.to("cpu", copy=True), drafts)
        require(gpu_sampler.sample_step(ours, drafts) == on_host, "samples equal the CPU's")
        gpu_swaps.check(pool, self._sizes)

    def time_decoding(self) -> None:
        """Through the engine, so that planning and sampling count."""
        device, sizes = self._backend.device, self._sizes
        gc.collect()  # An earlier pool must be gone first.
        bandwidth = _bytes_per_second(device, sizes)
        with tempfile.TemporaryDirectory() as folder:
            cache = CacheOptions(self._num_blocks, 0, 0, Path(folder), 1e6)
            with closing(start_engine(self.decoder, "", cache, _no_token_table)) as engine:
                # Random weights repeat themselves, which would flatter drafts.
                engine._engine._times = StepTimes(may_draft=False)
                rate = self._tokens_per_second(engine)
        weight_bytes = self.decoder.config.num_weights * self._backend.weights.bits / 8
        share = rate * weight_bytes / bandwidth
        print(
            f"  one user: {rate:.1f} tokens/s, {share:.0%} of the {bandwidth / 1e9:.0f} GB/s "
            f"that memory gives{goal(share >= 0.7, '70%')}\n"
            f"  transformers' generate: {self._their_rate:.1f} tokens/s",
            flush=True,
        )

    def time_swaps(self) -> None:
        gpu_swaps.time_against_plain_copies(self._pool(), self._sizes)

    def _pool(self) -> GpuPool:
        gc.collect()  # An earlier pool must be gone first.
        pool = GpuPool(self._backend, self._shape, self._num_blocks)
        pool.allow_host_memory(2 * self._sizes.swap_bytes)
        return pool

    def _logits(self, program: Program) -> Tensor:
        """Of the prompt's last tokens: the first after a chunk, the rest one at a time."""
        tokens = self._prompt
        table = [self._num_blocks - 1 - n for n in range(-(-len(tokens) // BLOCK_TOKENS))]
        ends = range(len(tokens) - _CHECKED_TOKENS + 1, len(tokens) + 1)
        return torch.cat(
            [
                program([Segment(tokens[start:end], start, table, 1)]).clone()
                for start, end in zip([0, *ends], ends, strict=False)
            ]
        )

    def _tokens_per_second(self, engine: EngineClient) -> float:
        times: list[float] = []
        ending: queue.SimpleQueue[Finished] = queue.SimpleQueue()

        def receive(event: Event) -> None:
            if isinstance(event, Token):
                times.append(time.perf_counter())
            elif isinstance(event, Finished):
                ending.put(event)

        engine.submit(Request(self._prompt, 1 + self._sizes.answer_tokens, "user"), receive)
        if error := ending.get().error:
            raise ValueError(f"FAILED: {error}")
        return (len(times) - 1) / (times[-1] - times[0])


def _bytes_per_second(device: torch.device, sizes: Sizes) -> float:
    """The faster of reading and copying, where a copy counts both of its halves."""
    memory = torch.zeros(2, sizes.uncached_bytes // 8, device=device)
    seconds = min(
        sizes.seconds(lambda: [memory.sum() for _ in range(_PASSES)], device),
        sizes.seconds(lambda: [memory[0].copy_(memory[1]) for _ in range(_PASSES)], device),
    )
    return _PASSES * memory.nbytes / seconds


def _no_token_table() -> NoReturn:
    raise ValueError("a model of random weights has no tokenizer")
