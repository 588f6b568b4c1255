"""Lets a slow reader say how far it is, which also earns it more time."""

from collections.abc import Callable

listeners: list[Callable[[str], object]] = []


def report(step: str) -> None:
    for listener in listeners:
        listener(step)
