"""Every command that goes into the engine and every event that comes out, as plain data."""

from __future__ import annotations

import math
import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from chatcore.errors import RequestError, TooLongError

if TYPE_CHECKING:
    from chatcore.model.encoder_files import Encoder


@dataclass(frozen=True)
class Sampling:
    """The defaults are greedy. A filter or penalty at its default is off."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = field(default_factory=lambda: secrets.randbits(63))

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if not low <= value <= high:
                raise RequestError(f"{name} must be between {low} and {high}, not {value}.")


_RANGES = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "top_k": (0, math.inf),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.01, 100),
}


Tier = Literal["pool", "host", "disk"]
TIERS: tuple[Tier, ...] = ("pool", "host", "disk")
UNTAGGED = "untagged"


class Span(NamedTuple):
    """The tokens before `end` may be reused by whoever can name `scope`, which is their tag too."""

    end: int
    scope: str


class Scoring(NamedTuple):
    """The tokens whose log-probabilities are wanted at each position, beside the sampled one."""

    num_likeliest: int = 0
    tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    max_new_tokens: int  # With 0, the prompt is only prefilled.
    scope: str  # All that follows the shared spans is reused only within this scope.
    shared_spans: tuple[Span, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    end_tokens: frozenset[int] = frozenset()
    tag: str = UNTAGGED  # All that follows the shared spans is found and forgotten by this tag.
    is_background: bool = False  # A background request runs only while no other is there.
    is_bulk: bool = False  # Nobody waits on a bulk request's single tokens, so steps may be long.
    scoring: Scoring | None = None
    schema: dict[str, Any] | None = None  # The output must keep to this JSON schema.
    turn_ends: tuple[int, ...] = ()  # Later prompts are likely to part from this one here.
    written: tuple[int, ...] = ()  # Another engine wrote these, and this one goes on after them.
    id: int = field(default_factory=lambda: secrets.randbits(63))

    @property
    def is_plain(self) -> bool:
        """Whether its tokens can be drafted, and sampled on the device that has the logits."""
        return self.scoring is None and self.schema is None


class Forced(NamedTuple):
    """The tokens with which the schema makes every output begin. They are prefilled, not sampled."""

    tokens: list[int]


class Progress(NamedTuple):
    """The prompt's tokens that were found in each tier, and all that are done, those included."""

    cached_tokens: dict[Tier, int]
    num_done_tokens: int


class Token(NamedTuple):
    id: int
    scores: dict[int, float] | None = None  # These are log-probabilities, before any filter.


FinishReason = Literal["stop", "length", "cancelled", "interrupted", "error"]


class Finished(NamedTuple):
    """Every request's last event."""

    reason: FinishReason
    error: str = ""
    has_left_grammar: bool = False


Event = Forced | Progress | Token | Finished


class EngineInfo(NamedTuple):
    """The sizes that are fixed when an engine starts."""

    window: int
    vocab_size: int
    block_tokens: int
    tier_blocks: dict[Tier, int]
    reserved_blocks: int = 0  # A request needs so many pool blocks for its state, beside its KV.
    num_replicas: int = 1  # Each has these sizes.

    @property
    def pool_tokens(self) -> int:
        return (self.tier_blocks["pool"] - self.reserved_blocks) * self.block_tokens

    @property
    def max_tokens(self) -> int:
        return min(self.window, self.pool_tokens)

    @property
    def cache_tokens(self) -> int:
        return max(self.tier_blocks.values()) * self.block_tokens

    def require_prompt(self, prompt: list[int]) -> None:
        self.require_room(len(prompt))
        if not prompt or min(prompt) < 0 or max(prompt) >= self.vocab_size:
            raise RequestError("The prompt is empty, or has a token that the model does not know.")

    def require_room(self, num_tokens: int, spare: int = 0) -> None:
        """Refuse a prompt that can never fit with `spare` tokens after it."""
        if num_tokens + spare <= self.max_tokens:
            return
        is_window = num_tokens + spare > self.window
        limit = (
            f"the model's window holds {self.window}"
            if is_window
            else f"the KV pool holds {self.max_tokens}"
        )
        reserve = f", of which {spare} must stay free" if spare else ""
        advice = "" if is_window else " Shorten it, or give the pool more with --kv-memory."
        raise TooLongError(f"The prompt has {num_tokens} tokens, but {limit}{reserve}.{advice}")


@dataclass
class Totals:
    """What the engine has done since its start."""

    finished_requests: int = 0
    reused_tokens: int = 0
    prefilled_tokens: int = 0
    written_tokens: int = 0
    saved_seconds: float = 0.0  # Prefilling the reused tokens would have taken this long.

    @property
    def reuse_ratio(self) -> float:
        return self.reused_tokens / (self.reused_tokens + self.prefilled_tokens or 1)


@dataclass
class Holding:
    """The blocks under one tag, each counted in the fastest tier that has it."""

    follows: str = ""  # For a chat, this is the tag of the document before it.
    blocks: Counter[Tier] = field(default_factory=Counter)
    num_requests: int = 0


class Census(NamedTuple):
    totals: Totals
    num_writing: int
    num_queued: int
    num_preemptions: int
    num_busy_blocks: int  # These pool blocks are neither free nor idle, so at rest there are none.
    holdings: dict[str, Holding]
    replicas: tuple[Census | None, ...] = ()  # It is their sum. One that is down has None.


Reply = TypeVar("Reply")


class Command(Generic[Reply]):
    """A message to the engine. The type in brackets is that of its reply."""


@dataclass
class Submit(Command[None]):
    """Start a request, whose events then follow. Raises RequestError if it can never run."""

    request: Request


@dataclass
class Cancel(Command[None]):
    """End a request before the next step. A request that has finished is left alone."""

    request_id: int


@dataclass
class CheckSchema(Command[None]):
    """Raise RequestError if no grammar can be made of the schema."""

    schema: dict[str, Any]
    scope: str


@dataclass
class Encode(Command[list[list[float]]]):
    """Run an encoder between steps, and wait for its output for each text or pair of texts."""

    encoder: Encoder
    inputs: list[list[str]]
    is_background: bool = False


@dataclass
class Split(Command[list[list[tuple[str, int]]]]):
    """Cut each text into pieces that the encoders read whole, and count each piece's tokens."""

    texts: list[str]


@dataclass
class BringBack(Command[None]):
    """Start loading into the pool what was last used under the first cached one of these tags."""

    tags: list[str]


@dataclass
class Forget(Command[bool]):
    """End the requests with these tags, and wait until no tier has what only they used.

    The reply is False while a replica that is down has yet to forget these tags, or earlier ones.
    """

    tags: list[str]
    reason: str


@dataclass
class Discard(Command[None]):
    """Free what only this tag used, without waiting, so that it pushes out nothing of worth."""

    tag: str


@dataclass
class CountCached(Command[int]):
    """Estimate how many tokens of the prompt are in any tier, without waiting for a step."""

    request: Request
    is_for_display: bool = False  # The page asks from its event loop, which no replica may hold up.


@dataclass
class CountAhead(Command[int]):
    """Count the prompts that will be prefilled before that of this request."""

    request_id: int


@dataclass
class CountUnfinished(Command[int]):
    """Count the foreground requests of one scope."""

    scope: str


class ListTags(Command[set[str]]):
    """List the tags of every tier and request, and on disk those of every model."""


class TakeCensus(Command[Census]):
    """Report what the engine has done, and what its cache holds."""


class Describe(Command[EngineInfo]):
    """Report the engine's sizes."""


class IsRunning(Command[bool]):
    """Report whether the engine still takes requests."""


class IsReady(Command[bool]):
    """Report whether a request would start now. Replicas that are all down may yet come back."""


class Shutdown(Command[None]):
    """End all requests, write out the cache, and wait for the engine's thread to end."""
