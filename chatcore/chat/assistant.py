"""A loaded model: messages in, answers out."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

from chatcore.chat.answer import Answer
from chatcore.chat.tags import user_tag
from chatcore.engine.request import Request, Sampling, Scoring, Span
from chatcore.errors import RequestError
from chatcore.loading.hardware import choose_backend, slow_backend_warning
from chatcore.loading.model_files import ModelFiles
from chatcore.loading.section_sizes import operations_per_second, size_sections
from chatcore.loading.start import start_engine
from chatcore.model.config import read_config
from chatcore.model.grammar import Constraint, Vocabulary
from chatcore.model.text_stream import TextStream
from chatcore.model.tokenizer import Message, Tokenizer
from chatcore.settings import Settings
from chatcore.store.tables import LOCAL_OWNER


@dataclass(frozen=True)
class AnswerOptions:
    max_tokens: int | None = None  # None: as many as fit
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    is_background: bool = False
    is_bulk: bool = False
    scoring: Scoring | None = None
    constraint: Constraint | None = None  # Each answer follows a copy of it.


class Assistant:
    """It speaks for one user, and reuses nothing that others have sent."""

    def __init__(self, settings: Settings, model: ModelFiles | None = None) -> None:
        model = model or ModelFiles(settings)
        self.scope = user_tag(LOCAL_OWNER)
        self.model_name = model.name
        self.config = config = read_config(model.folder)
        self.backend = choose_backend(settings, config)
        self.warning = slow_backend_warning(self.backend)
        self.tokenizer = Tokenizer(model.folder, config.window)
        self._end_tokens = config.end_tokens | self.tokenizer.end_tokens
        rate = operations_per_second(settings, self.backend)  # While its threads are free
        self.engine = start_engine(settings, model, config, self.backend)
        # Of its content and its weights' type
        self.model_digest = f"{model.digest} {self.backend.weights_dtype}"
        self.section_sizes = size_sections(config, self.engine, rate)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenizer.vocabulary(self._end_tokens)

    def for_user(self, owner_id: str) -> Assistant:
        """On the same engine."""
        other = copy.copy(self)
        other.scope = user_tag(owner_id)
        return other

    def encode(self, messages: list[Message], thinks: bool = False) -> list[int]:
        return self.tokenizer.encode_chat(messages, self.scope, thinks)

    def answer(
        self,
        prompt: list[int],
        options: AnswerOptions,
        shared_spans: tuple[Span, ...] = (),
        tag: str | None = None,
    ) -> Answer:
        """Returns at once, and the answer fills in as the engine works."""
        limit = self.engine.max_tokens if options.max_tokens is None else options.max_tokens
        constraint = options.constraint and options.constraint.copy()
        opening = constraint.take_forced() if constraint else []
        if opening and len(opening) >= limit:
            raise RequestError(f"The schema needs more than the limit of {limit} tokens.")
        request = Request(
            prompt + opening,
            max_new_tokens=limit - len(opening),
            scope=self.scope,
            tag=tag or self.scope,
            is_background=options.is_background,
            is_bulk=options.is_bulk,
            shared_spans=shared_spans,
            sampling=options.sampling,
            end_tokens=frozenset() if options.ignore_eos and not constraint else self._end_tokens,
            scoring=options.scoring,
            constraint=constraint,
        )
        stream = TextStream(self.tokenizer.decode, options.stop)
        return Answer(self.engine, request, stream, opening)

    def count_cached(self, prompt: list[int], shared_spans: tuple[Span, ...]) -> int:
        return self.engine.count_cached(Request(prompt, 0, self.scope, shared_spans))

    def close(self) -> None:
        self.engine.close()
