"""What a step may take on beside its decoding, from how long steps have been taking."""

from typing import NamedTuple

from chatcore_kernels.batch import MAX_STEP_TOKENS

# While someone waits on a step, it may last as long as this many that only decode.
_STREAMING_STEPS = 4
_STREAMING_SECONDS = (0.05, 0.25)
_IDLE_SECONDS = 0.5
# With fewer tokens a step is bound by reading the weights, and says little about their cost.
_MIN_TOKENS = 16
_MAX_SHORT_TOKENS = 2
# From here on the matrix kernels run near their peak.
_MIN_IDLE_TOKENS = 48
_USUAL_TOKEN_COST = 0.15  # As a share of a one-token step, until both have been timed


class Budget(NamedTuple):
    streaming: int  # Prompt and draft tokens, while someone waits on this very step
    idle: int  # Prompt tokens otherwise
    draft_cost: float  # Of one more token, as a share of a one-token step. 1 rules drafts out.


class StepTimes:
    def __init__(self, may_draft: bool) -> None:
        self._may_draft = may_draft
        self.seconds_per_token = _IDLE_SECONDS / _MIN_IDLE_TOKENS
        self._has_timed_tokens = False
        self._short_step_seconds = 0.0

    def budget(self) -> Budget:
        short, draft_cost = self._short_step_seconds, _USUAL_TOKEN_COST
        if self._has_timed_tokens:
            # A server that a whole room joins at once may never have run a short step.
            short = short or self.seconds_per_token / _USUAL_TOKEN_COST
            draft_cost = self.seconds_per_token / short
        least, most = _STREAMING_SECONDS
        return Budget(
            self._tokens_in(min(max(_STREAMING_STEPS * short, least), most), _MIN_TOKENS),
            self._tokens_in(_IDLE_SECONDS, _MIN_IDLE_TOKENS),
            min(max(draft_cost, 0.05), 0.3) if self._may_draft else 1,
        )

    def record(self, num_tokens: int, seconds: float) -> None:
        if num_tokens >= _MIN_TOKENS:
            weight = 0.6 if self._has_timed_tokens else 1
            self.seconds_per_token += weight * (seconds / num_tokens - self.seconds_per_token)
            self._has_timed_tokens = True
        elif num_tokens <= _MAX_SHORT_TOKENS:
            weight = 0.1 if self._short_step_seconds else 1
            self._short_step_seconds += weight * (seconds - self._short_step_seconds)

    def _tokens_in(self, seconds: float, at_least: int) -> int:
        return max(at_least, int(min(MAX_STEP_TOKENS, seconds / self.seconds_per_token)))
