"""How many prompt tokens a step may take, from how long steps have been taking."""

from chatcore_kernels.batch import MAX_STEP_TOKENS

_STREAMING_SECONDS = 0.2
_IDLE_SECONDS = 0.8
# With fewer tokens a step is bound by reading the weights, and says little about their cost.
_MIN_TOKENS = 16
# From here on the matrix kernels run near their peak.
_MIN_IDLE_TOKENS = 48


class StepBudget:
    def __init__(self) -> None:
        self._seconds_per_token = _IDLE_SECONDS / _MIN_IDLE_TOKENS

    @property
    def streaming(self) -> int:
        return self._tokens_in(_STREAMING_SECONDS, at_least=_MIN_TOKENS)

    @property
    def idle(self) -> int:
        return self._tokens_in(_IDLE_SECONDS, at_least=_MIN_IDLE_TOKENS)

    def record(self, num_tokens: int, seconds: float) -> None:
        if num_tokens >= _MIN_TOKENS:
            self._seconds_per_token += 0.6 * (seconds / num_tokens - self._seconds_per_token)

    def _tokens_in(self, seconds: float, at_least: int) -> int:
        return max(at_least, int(min(MAX_STEP_TOKENS, seconds / self._seconds_per_token)))
