"""Finds the numbers in running text, and writes them for people."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from chatcore.documents.figures import parse_figure

_NUMBER = re.compile(r"\d+(?:[.,]\d+|[ '\u2019\u202f\u00a0]\d{3}(?![\d.,]\d|\d))*")
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9}
_SCALE = re.compile(rf" ?({'|'.join(_SCALES)})\b", re.IGNORECASE)
_SPELT = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety hundred"
_WORDS = {word: float(value) for value, word in enumerate(_SPELT.split())}
_WORDS |= {word: 10.0 * value for value, word in enumerate(_TENS.split(), 2)} | {"dozen": 12.0}
_WORD = re.compile(rf"\b({'|'.join(_WORDS)})(?:[- ]({'|'.join(_SPELT.split()[1:10])}))?\b", re.I)
_MAX_CHARACTERS = 30


class Number(NamedTuple):
    text: str
    start: int
    readings: tuple[float, ...]  # 1,234 is whole in English and a fraction in German.
    scale: float = 1.0  # A word such as "million" follows it.

    @property
    def value(self) -> float:
        return self.readings[0] * self.scale


def numbers_in(text: str) -> list[Number]:
    """Signs are left out, since prose puts them into words."""
    found = []
    for match in _NUMBER.finditer(text):
        # Digits that make no one number, as in a date, are several.
        whole = [match] if _readings(match[0]) else re.compile(r"\d+").finditer(text, *match.span())
        for each in whole:
            scale = _SCALE.match(text, each.end())
            if readings := _readings(each[0]):
                found.append(
                    Number(
                        each[0], each.start(), readings, _SCALES[scale[1].lower()] if scale else 1
                    )
                )
    for match in _WORD.finditer(text):
        value = sum(_WORDS.get(word.lower(), 0) for word in match.groups() if word)
        scale = _SCALE.match(text, match.end())
        found.append(
            Number(match[0], match.start(), (value,), _SCALES[scale[1].lower()] if scale else 1)
        )
    return found


def agrees_in_numbers(claim: str, known: str, source: str) -> bool:
    """Whether each of a claim's numbers is in the `known` text, as a number and not as digits.

    One that is spelt out may have been counted, so it fails only if the source counts the same otherwise.
    """
    if not (claimed := numbers_in(claim)):
        return True
    stated = numbers_in(known)
    for number in list(stated):  # Two cells may stand side by side, as "12 345" does.
        stated += numbers_in(number.text.replace(" ", "|")) if " " in number.text else ()
    counted = {_word_after(source, each) for each in numbers_in(source)} - {""}
    return all(
        any(_is_same(number, each) for each in stated)
        for number in claimed
        if number.text[0].isdigit() or _word_after(claim, number) in counted
    )


def _is_same(said: Number, stated: Number) -> bool:
    """A number may be rounded, and a table may give it in thousands or millions without saying so."""
    decimals = len(said.text.partition(".")[2])
    may_round = decimals or said.scale > 1
    scales = (
        [stated.scale]
        if stated.scale > 1
        else [it for it in (1, 1e3, 1e6, 1e9) if it <= said.scale]
    )
    values = [each * scale / said.scale for each in stated.readings for scale in scales]
    values += stated.readings if said.scale == 1 else ()
    return any(
        math.isclose(round(value, decimals) if may_round else value, reading) or value == reading
        for value in values
        for reading in said.readings
    )


def _word_after(text: str, number: Number) -> str:
    found = re.compile(r"[ -]([^\W\d]{3,})").match(text, number.start + len(number.text))
    return found[1].lower().removesuffix("s") if found else ""


def format_number(value: float) -> str:
    """Two decimals, or as many as show three digits of a small value."""
    text = f"{value:,.2f}" if abs(value) >= 1 or not value else f"{float(f'{value:.3g}'):.12f}"
    return text.rstrip("0").rstrip(".") if text != "-0.00" else "0"


def format_amount(value: float, currencies: Sequence[str]) -> str:
    """Write it as money if it is in exactly one currency."""
    if len(currencies) != 1 or 0 < abs(value) < 0.1:  # Two decimals would hide a small price.
        return format_number(value)
    mark = currencies[0] + " " * currencies[0].isalpha()
    return f"{'-' * (value < 0)}{mark}{abs(value):,.2f}".removesuffix(".00")


def _readings(text: str) -> tuple[float, ...]:
    plain = re.sub("[\u202f\u00a0]", " ", text) if len(text) <= _MAX_CHARACTERS else ""
    both = (parse_figure(plain, decimal_comma) for decimal_comma in (False, True))
    return tuple(dict.fromkeys(each for each in both if each is not None))
