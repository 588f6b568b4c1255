"""Reads the numbers in tables' cells as people print them."""

from __future__ import annotations

import re
from collections.abc import Iterable

import regex

CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł)"
_MARK = rf"(?<!\p{{L}}){CURRENCY}(?!\p{{L}})"
_SIGNS = {"EUR": "€", "USD": "$", "US$": "$", "GBP": "£", "INR": "₹", "RMB": "CNY", "kr.": "kr"}
_FIGURE = regex.compile(
    rf"(?P<before>(?:[-+\u2212\u2013( ]|{CURRENCY})*+)"
    r"(?P<digits>\d++(?:[.,]\d++|[ '\u2019]\d{3}(?!\d))*+|\.\d++)(?P<power>[eE][-+]?\d{1,2})?"
    rf"(?P<after>(?:[-)% ]|{CURRENCY})*+)"
)
_WITH_POINT = re.compile(r"\d*(?:\.\d+)?|\d{1,3}(?:,\d\d)*(?:,\d{3})+(?:\.\d+)?")
_SWAPPED = str.maketrans(".,", ",.")
_NARROW = {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}  # East Asian text has wide digits.
_YEAR = re.compile(r"(?:19|20)\d\d")
_THOUSANDS = regex.compile(rf"\(?{CURRENCY}? ?000\)?")
_NO_VALUE = re.compile(r"[$€£]? ?[-\u2013\u2014]+ ?%?|n\.?/?[am]\.?|#[A-Z/0]+[!?]?", re.IGNORECASE)


def is_figure(text: str) -> bool:
    """A dash for nothing is one. A year or a unit such as £000 is not: it may head a column."""
    is_name = is_year(text) or _THOUSANDS.fullmatch(text)
    return bool(_FIGURE.fullmatch(text) or _NO_VALUE.fullmatch(text)) and not is_name


def is_year(text: str) -> bool:
    return _YEAR.fullmatch(text) is not None


def parse_figure(text: str, decimal_comma: bool) -> float | None:
    """Brackets make a number negative, and 12.5% is 0.125, as in a spreadsheet."""
    if not (found := _FIGURE.fullmatch(text.translate(_NARROW))):
        return None
    digits = _digits(found["digits"], decimal_comma)
    signs = found["before"] + found["after"]
    if not _WITH_POINT.fullmatch(digits) or signs.count("(") != signs.count(")"):
        return None
    power = int((found["power"] or "e0")[1:]) - 2 * ("%" in signs)
    number = float(f"{digits.replace(',', '')}e{power}")
    return -number if re.search(r"[-(\u2212\u2013]", signs) else number


def currencies_in(text: str) -> set[str]:
    """Each comes in one spelling, so that EUR and € are the same."""
    return {_SIGNS.get(mark, mark) for mark in regex.findall(_MARK, text)}


def currency_beside(text: str, start: int, end: int) -> str:
    """Only a sign or a code next to the number counts, since "pounds" may be a weight."""
    before = regex.search(rf"(?r){_MARK}\s*[-\u2212]?\Z", text[:start])
    found = before or regex.match(rf"\s*{_MARK}", text[end:])
    return currencies_in(found[0]).pop() if found else ""


def has_decimal_comma(cells: Iterable[str]) -> bool:
    """Go by the cells that can be read in only one way, such as 12,5. By itself, 1,234 is whole."""
    votes = 0
    for found in filter(None, map(_FIGURE.fullmatch, cells)):
        votes += bool(_WITH_POINT.fullmatch(_digits(found["digits"], True)))
        votes -= bool(_WITH_POINT.fullmatch(_digits(found["digits"], False)))
    return votes > 0


def _digits(printed: str, decimal_comma: bool) -> str:
    digits = re.sub(r"[ '\u2019]", "", printed)
    return digits.translate(_SWAPPED) if decimal_comma else digits
