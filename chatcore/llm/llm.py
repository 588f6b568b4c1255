"""A loaded model: a prompt goes in, and a generation comes out."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import CheckSchema, CountCached, Request, Sampling, Scoring, Span
from chatcore.errors import RequestError
from chatcore.llm.encoders import Encoders
from chatcore.llm.generation import Generation
from chatcore.llm.loading.hardware import choose_backend, slow_backend_warning
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.section_sizes import operations_per_second, size_sections
from chatcore.llm.loading.start import load_engine
from chatcore.llm.output_parser import OPEN_THOUGHT, OutputParser
from chatcore.llm.prompter import Prompter
from chatcore.llm.tags import user_tag
from chatcore.llm.text_stream import TextStream
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model import encoder_files
from chatcore.model.config import read_config
from chatcore.settings import Settings

_THINK_TAG_TOKENS = 10  # The tag that opens a thought, and its line breaks, take at most this many.


@dataclass(frozen=True)
class GenerationOptions:
    max_tokens: int | None = None  # With None, the model may write as many as fit.
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    is_background: bool = False
    is_bulk: bool = False
    scoring: Scoring | None = None
    schema: dict[str, Any] | None = None
    end_tokens: frozenset[int] = frozenset()  # These end it too, beside the model's own.
    opening: str = ""  # The output begins with this, which is prefilled and not sampled.


class LLM:
    """Each instance has one cache scope, and reuses nothing that was sent in another."""

    def __init__(
        self,
        settings: Settings,
        model: ModelFiles | None = None,
        connect: Callable[[], EngineClient] | None = None,
    ) -> None:
        """With `connect`, the engine runs elsewhere, and this process loads no weights."""
        model = model or ModelFiles(settings)
        self.scope = "default"
        self.model_name = model.name
        self.config = config = read_config(model.folder)
        self.recommended_sampling = _recommended_sampling(config.generation)
        self.backend = backend = choose_backend(settings, config)
        self.warning = slow_backend_warning(backend)
        self.tokenizer = Tokenizer(model.folder, config.window, config.end_tokens)
        rate = operations_per_second(settings, backend)  # The engine will take over these threads.
        self.engine = (
            connect() if connect else load_engine(settings, model, config, backend, self.tokenizer)
        )
        has_encoders = settings.encoders and encoder_files.are_here()
        self.encoders = Encoders(self.engine) if has_encoders else None
        # Unfinished jobs have stored this text, so its form must not change.
        self.weights_fingerprint = f"{model.digest} torch.{backend.weights.name}"
        self.section_sizes = size_sections(config, self.engine.info.pool_tokens, rate)

    @property
    def prompter(self) -> Prompter:
        return Prompter(self.tokenizer, self.engine.info, self.section_sizes, self.scope)

    def for_user(self, owner_id: str) -> LLM:
        """Return the same model and engine, in that user's cache scope."""
        other = copy.copy(self)
        other.scope = user_tag(owner_id)
        return other

    def generate(
        self,
        prompt: list[int],
        options: GenerationOptions,
        shared_spans: tuple[Span, ...] = (),
        tag: str | None = None,
    ) -> Generation:
        """Return at once. The generation fills in as the engine works."""
        limit, is_unconstrained = self.engine.info.max_tokens, options.schema is None
        opening = self.tokenizer.encode_piece(options.opening)
        request = Request(
            prompt + opening,
            max_new_tokens=limit if options.max_tokens is None else options.max_tokens,
            scope=self.scope,
            tag=tag or self.scope,
            is_background=options.is_background,
            is_bulk=options.is_bulk,
            shared_spans=shared_spans,
            sampling=options.sampling,
            end_tokens=frozenset()
            if options.ignore_eos and is_unconstrained
            else self.tokenizer.end_tokens | options.end_tokens,
            scoring=options.scoring,
            schema=options.schema,
            turn_ends=tuple(n for n, it in enumerate(prompt) if it in self.tokenizer.end_tokens),
        )
        parser = OutputParser(is_thinking=is_unconstrained and self.opens_thought(prompt))
        stream = TextStream(self.tokenizer.decode, options.stop)
        return Generation(self.engine, request, stream, parser, self.model_name, opening)

    def opens_thought(self, prompt: list[int]) -> bool:
        return self.tokenizer.decode(prompt[-_THINK_TAG_TOKENS:]).rstrip().endswith(OPEN_THOUGHT)

    def require_schema(self, schema: dict[str, Any]) -> None:
        self.engine.call(CheckSchema(schema, self.scope))

    def count_cached(
        self, prompt: list[int], shared_spans: tuple[Span, ...], is_for_display: bool = False
    ) -> int:
        request = Request(prompt, 0, self.scope, shared_spans)
        return self.engine.call(CountCached(request, is_for_display))

    def close(self) -> None:
        self.engine.close()


def _recommended_sampling(stated: dict[str, Any]) -> dict[str, Any]:
    """Return those fields of `Sampling` for which the model states a value that can be used."""
    recommended = {}
    for name in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty"):
        with contextlib.suppress(KeyError, TypeError, RequestError):
            Sampling(**{name: stated[name]})
            recommended[name] = int(stated[name]) if name == "top_k" else stated[name]
    return recommended
