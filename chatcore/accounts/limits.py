"""What each user may take, where there are accounts."""

from typing import NamedTuple


class Limits(NamedTuple):
    requests: int = 128  # This many may be under way at once.
    stored_bytes: int = 2_000_000_000
