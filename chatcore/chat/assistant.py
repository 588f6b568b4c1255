"""A loaded model: messages in, answers out."""

from __future__ import annotations

from dataclasses import dataclass, field

from chatcore.chat.answer import Answer
from chatcore.chat.hardware import choose_backend, size_pool, slow_backend_warning
from chatcore.engine.engine import Engine
from chatcore.engine.request import Request, Sampling, Span
from chatcore.engine.runner import Runner
from chatcore.errors import ModelError
from chatcore.model import files
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import read_config
from chatcore.model.decoder import Decoder
from chatcore.model.text_stream import TextStream
from chatcore.model.tokenizer import Tokenizer
from chatcore.settings import Settings

# Without accounts there is one user, who owns every chat and document.
LOCAL_USER = "user:local"


@dataclass(frozen=True)
class AnswerOptions:
    max_tokens: int | None = None  # None: as many as fit
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False


class Assistant:
    def __init__(self, settings: Settings) -> None:
        folder = files.locate(settings.model)
        config = read_config(folder)
        backend = choose_backend(settings)
        num_blocks = size_pool(settings, config, backend)
        self.model_name = settings.model
        self.warning = slow_backend_warning(backend)
        self.tokenizer = Tokenizer(folder, config.window)
        self._end_tokens = config.end_tokens | self.tokenizer.end_tokens
        checkpoint = Checkpoint(files.fetch_weights(settings.model, folder))
        try:
            self.engine = Engine(Runner(Decoder(config, checkpoint, backend), num_blocks))
        except ValueError as error:
            raise ModelError(f"The model cannot run here: {error}.") from error

    def answer(
        self, prompt: list[int], options: AnswerOptions, shared_spans: tuple[Span, ...] = ()
    ) -> Answer:
        """Returns at once, and the answer fills in as the engine works."""
        request = Request(
            prompt,
            max_new_tokens=self.engine.max_tokens
            if options.max_tokens is None
            else options.max_tokens,
            scope=LOCAL_USER,
            shared_spans=shared_spans,
            sampling=options.sampling,
            end_tokens=frozenset() if options.ignore_eos else self._end_tokens,
        )
        return Answer(self.engine, request, TextStream(self.tokenizer.decode, options.stop))

    def close(self) -> None:
        self.engine.close()
