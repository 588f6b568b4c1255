"""How a long download or quantisation reports, and is cancelled."""

from collections.abc import Callable

# It gets what is being done, and the share that is done. To cancel, it raises a ModelError.
OnProgress = Callable[[str, float], object]


def ignore(_stage: str, _share: float) -> None:
    pass
