"""Typer's help writes `<bool>` after a flag, as if it took a value. These leave that out."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


def _with_bare_flags(params: list[Any]) -> list[Any]:
    for param in params:
        if isinstance(param, TyperOption) and param.is_flag:
            param.metavar = ""
    return params


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:  # noqa: ANN401 (Typer keeps its type private)
        return _with_bare_flags(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:  # noqa: ANN401
        return _with_bare_flags(super().get_params(ctx))
