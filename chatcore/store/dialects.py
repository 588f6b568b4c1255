"""The few expressions that SQLite and PostgreSQL spell differently."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    ColumnElement,
    LargeBinary,
    Text,
    any_,
    cast,
    func,
    literal,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import InstrumentedAttribute
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_MAX_PARAMETERS = 20
Column = InstrumentedAttribute[Any] | ColumnElement[Any]


class ByDialect(FunctionElement[Any]):
    """It is given SQLite's expression, and then PostgreSQL's."""

    inherit_cache = True


@compiles(ByDialect)
def _compile(element: ByDialect, compiler: SQLCompiler, **options: Any) -> str:  # noqa: ANN401
    chosen = list(element.clauses)[compiler.dialect.name == "postgresql"]
    return f"({compiler.process(chosen, **options)})"


def is_among(column: Column, values: Iterable[int | str]) -> ColumnElement[bool]:
    """Many values go as one parameter, since a statement can have only so many."""
    if len(values := list(values)) <= _MAX_PARAMETERS:
        return column.in_(values)
    listed = literal(json.dumps(values), Text)
    in_sqlite = select(func.json_each(listed).table_valued("value").c.value)
    texts = select(func.json_array_elements_text(cast(listed, JSON))).scalar_subquery()
    # A cast to a column's own length would cut a longer value short.
    array = cast(func.array(texts), ARRAY(column.type if column.type.python_type is int else Text))
    return ByDialect(column.in_(in_sqlite), column == any_(array))


def count_bytes(column: Column) -> ColumnElement[int]:
    return ByDialect(func.length(column.cast(LargeBinary)), func.octet_length(column))
