"""Chooses the best model that this machine runs at reading speed, and remembers it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, get_args

from chatcore.llm.loading import choices
from chatcore.settings import SMALL_MODEL, Settings, Weights
from chatcore_kernels.formats import FORMATS

READING_TOKENS_PER_SECOND = 8
# Memory is planned for one shared document, and a chat about it for each user.
_DOCUMENT_TOKENS = 4096
_CHAT_TOKENS = 2048
_SHARE_WRITING_AT_ONCE = 0.25
SHARE_OF_LIMITS_REACHED = 0.8
# The rest is for the system, a browser and the host tier.
_SHARE_OF_MEMORY = 0.6
_APACHE = "apache-2.0"
_SERVED = "models changed on the page"


class Choice(NamedTuple):
    model: str
    weights: Weights


@dataclass(frozen=True)
class Capacity:
    memory: int
    read_bytes_per_second: float
    operations_per_second: float
    can_quantise: bool


@dataclass(frozen=True)
class Candidate:
    model: str
    num_weights: float
    kv_elements_per_token: int
    weights: tuple[Weights, ...]  # The preferred format comes first.
    licence: str

    @property
    def download_bytes(self) -> int:
        return int(2 * self.num_weights)

    def weights_for(self, capacity: Capacity, users: int) -> Weights:
        """Return the most exact format that suits the machine, or else the smallest that it runs."""
        usable = [
            it for it in self.weights if capacity.can_quantise or not FORMATS[it].is_quantised
        ]
        smallest = min(usable, key=lambda each: FORMATS[each].bits)
        return next((each for each in usable if self.suits(each, capacity, users)), smallest)

    def suits(self, weights: Weights, capacity: Capacity, users: int) -> bool:
        number_format = FORMATS[weights]
        weight_bytes = self.num_weights * number_format.bits / 8
        kv_bits = 8.5 if number_format.is_quantised else number_format.bits
        token_bytes = self.kv_elements_per_token * kv_bits / 8
        memory = weight_bytes + token_bytes * (_DOCUMENT_TOKENS + users * _CHAT_TOKENS)
        writers = max(1, users * _SHARE_WRITING_AT_ONCE)
        # A chat is half full on average.
        reading = (
            weight_bytes + token_bytes * writers * _CHAT_TOKENS / 2
        ) / capacity.read_bytes_per_second
        multiplying = 2 * self.num_weights * writers / capacity.operations_per_second
        return (
            (capacity.can_quantise or not number_format.is_quantised)
            and memory <= _SHARE_OF_MEMORY * capacity.memory
            and max(reading, multiplying) * READING_TOKENS_PER_SECOND <= SHARE_OF_LIMITS_REACHED
        )


_ALL: tuple[Weights, ...] = ("bfloat16", "int8", "int4")
# They are in the order of their right answers; see docs/models.md. One that a release has chosen
# must stay, or the data folders that remember it would change their model.
CANDIDATES = (
    Candidate("ibm-granite/granite-3.3-2b-instruct", 2.534e9, 40_960, _ALL, _APACHE),
    Candidate("HuggingFaceTB/SmolLM3-3B", 3.075e9, 36_864, _ALL, _APACHE),
    Candidate(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", 1.711e9, 98_304, ("int4", "bfloat16"), _APACHE
    ),
    Candidate(SMALL_MODEL, 0.362e9, 20_480, ("bfloat16",), _APACHE),
)


def best_for(capacity: Capacity, weights: Weights | None, users: int) -> Choice:
    for candidate in CANDIDATES:
        for each in [weights] if weights else candidate.weights:
            if candidate.suits(each, capacity, users):
                return Choice(candidate.model, each)
    return Choice(SMALL_MODEL, weights or "bfloat16")


def is_better(choice: Choice, than: Choice) -> bool:
    models = [each.model for each in CANDIDATES]
    return models.index(choice.model) < models.index(than.model)


def download_bytes(model: str) -> int:
    return next(each.download_bytes for each in CANDIDATES if each.model == model)


def remembered(settings: Settings) -> Choice | None:
    """Return the choice that was made for these very options. A damaged file is no choice."""
    stored = choices.recall(settings, _key(settings))
    known = (Choice(each.model, weights) for each in CANDIDATES for weights in get_args(Weights))
    return next((choice for choice in known if list(choice) == stored), None)


def remember(settings: Settings, choice: Choice) -> None:
    choices.remember(settings, _key(settings), list(choice))


def served(settings: Settings) -> dict[str, Weights | None]:
    """Return the models that the page has changed from or to, with their formats. The last is its pick."""
    stored = choices.recall(settings, _SERVED)
    pairs = stored if isinstance(stored, list) else []
    known = (None, *get_args(Weights))
    return {str(it[0]): it[1] for it in pairs if isinstance(it, list) and it[1:] and it[1] in known}


def remember_served(settings: Settings, formats: dict[str, Weights | None]) -> None:
    choices.remember(settings, _SERVED, list(map(list, formats.items())))


def _key(settings: Settings) -> str:
    weights, threads = settings.weights or "any", settings.threads or "all"
    device = "" if settings.device == "auto" else f" device={settings.device}"
    return f"model for users={settings.users} weights={weights} threads={threads}{device}"
