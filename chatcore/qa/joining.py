"""Joins the answers of several files into one: those that say yes, the highest, or their sum."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from dateutil import parser

from chatcore.documents.figures import currency_beside
from chatcore.qa.markup import literal
from chatcore.qa.numbers import format_amount, numbers_in
from chatcore.text import counted

NOT_STATED = "not stated"
JOINS = ("list", "yes", "no", "highest", "lowest", "sum", "mean")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|(?:\d\d?\w* )?\b[A-Z][a-z]{2,8}\.? (?:\d\d?\w*, )?\d{4}\b")
_UNITS = {
    "€": r"€|\beur",
    "$": r"\$|\busd|\bdollar",
    "£": r"£|\bgbp|\bpound",
    "%": "%|percent",
    **{each: rf"\b{each}s?\b" for each in ("hour", "day", "week", "kg", "g", "km", "mile")},
    "month": r"\bmonth|\bpcm\b",
    "year": r"\byear|\bannu",
}


class FileAnswer(NamedTuple):
    name: str
    cell: str
    is_supported: bool


class _Value(NamedTuple):
    amount: float
    units: frozenset[str]
    name: str
    cell: str
    currency: str = ""


def headline(join: str, answers: Sequence[FileAnswer]) -> str:
    files = counted(len(answers), "file")
    if join in ("yes", "no"):
        meant = [each for each in answers if re.match(rf"{join}\b", each.cell, re.IGNORECASE)]
        sure = [literal(each.name) for each in meant if each.is_supported]
        unsure = [literal(each.name) for each in meant if not each.is_supported]
        listed = " confirmed" * bool(unsure) + (f": {', '.join(sure)}" if sure else "")
        perhaps = f" Unconfirmed: {', '.join(unsure)}." if unsure else ""
        return f"**{len(sure):,} of {files}**{listed}.{perhaps}"
    stated = [(name, cell) for name, cell, _ in answers if cell != NOT_STATED]
    values = [value for each in stated if (value := _value_in(*each))]
    is_dated = any("date" in each.units for each in values)
    told = f"Stated in {len(stated):,} of {files}."
    if join == "list" or not values or (is_dated and join in ("sum", "mean")):
        return told
    # One answer may leave out a unit that another gives, but none may have a different one.
    fullest = max((each.units for each in values), key=len)
    if any(not each.units <= fullest for each in values):
        return f"{told} Their units differ, so they are not compared."
    is_all = len(values) == len(answers)
    basis = f"of all {files}" if is_all else f"of the {len(values):,} of {files} that give a value"
    if join in ("sum", "mean"):
        total = sum(each.amount for each in values) / (len(values) if join == "mean" else 1)
        amount = format_amount(total, list({each.currency for each in values} - {""}))
        return f"**{amount}** is the {join} {basis}."
    best = (max if join == "highest" else min)(each.amount for each in values)
    winners = [each for each in values if each.amount == best]
    word = {"highest": "latest", "lowest": "earliest"}[join] if is_dated else join
    best_names = ", ".join(literal(each.name) for each in winners)
    return f"**{best_names}**: {literal(winners[0].cell)}, the {word} {basis}."


def _value_in(name: str, cell: str) -> _Value | None:
    """Take whichever comes first, a date or an amount."""
    date, number = _DATE.search(cell), min(numbers_in(cell), key=lambda it: it.start, default=None)
    if not number:
        return None
    if date and date.start() <= number.start:
        try:
            day = parser.parse(date[0], default=datetime(2000, 1, 1))
            return _Value(day.toordinal(), frozenset(["date"]), name, cell)
        except (ValueError, OverflowError):
            pass
    # Money has two decimals, so the point in "1.200 EUR" parts thousands.
    is_whole = re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", number.text) and re.search(
        _UNITS["€"], cell, re.I
    )
    amount = max(number.readings) * number.scale if is_whole else number.value
    sign = -1 if re.search(r"(?<!\w)[-\u2212][^\w\s]?$", cell[: number.start]) else 1
    units = frozenset(unit for unit, pattern in _UNITS.items() if re.search(pattern, cell, re.I))
    if currency := currency_beside(cell, number.start, number.start + len(number.text)):
        units = units - {"€", "$", "£"} | {currency}
    return _Value(sign * amount, units, name, cell, currency)
