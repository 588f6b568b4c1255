"""A loaded model: messages in, answers out."""

from __future__ import annotations

from dataclasses import dataclass, field

from chatcore.chat.answer import Answer
from chatcore.chat.hardware import choose_backend, slow_backend_warning
from chatcore.chat.loading import start_engine
from chatcore.engine.request import UNTAGGED, Request, Sampling, Span
from chatcore.model.config import read_config
from chatcore.model.files import ModelFiles
from chatcore.model.text_stream import TextStream
from chatcore.model.tokenizer import Tokenizer
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import LOCAL_OWNER


@dataclass(frozen=True)
class AnswerOptions:
    max_tokens: int | None = None  # None: as many as fit
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False


class Assistant:
    def __init__(self, settings: Settings, model: ModelFiles | None = None) -> None:
        model = model or ModelFiles(settings.model or SMALL_MODEL)
        self.model_name = model.name
        self.config = config = read_config(model.folder)
        self.backend = choose_backend(settings)
        self.warning = slow_backend_warning(self.backend)
        self.tokenizer = Tokenizer(model.folder, config.window)
        self._end_tokens = config.end_tokens | self.tokenizer.end_tokens
        self.engine = start_engine(settings, model, config, self.backend)

    def answer(
        self,
        prompt: list[int],
        options: AnswerOptions,
        shared_spans: tuple[Span, ...] = (),
        tag: str = UNTAGGED,
    ) -> Answer:
        """Returns at once, and the answer fills in as the engine works."""
        request = Request(
            prompt,
            max_new_tokens=self.engine.max_tokens
            if options.max_tokens is None
            else options.max_tokens,
            scope=f"user:{LOCAL_OWNER}",
            tag=tag,
            shared_spans=shared_spans,
            sampling=options.sampling,
            end_tokens=frozenset() if options.ignore_eos else self._end_tokens,
        )
        return Answer(self.engine, request, TextStream(self.tokenizer.decode, options.stop))

    def close(self) -> None:
        self.engine.close()
