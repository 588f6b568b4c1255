"""Turns a date as a text has it into YYYY-MM-DD, unless it could mean two days."""

from __future__ import annotations

import re
from datetime import date, datetime

from dateutil import parser

_YEAR_FIRST = re.compile(r"(\d{4})\W?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)(?!\d)")
_UP_TO_YEAR = re.compile(r"(?!\d{4}).+?\b\d{4}\b")
_DOTTED = re.compile(r"\d\d?\. ?\d\d?\. ?\d\d")  # The day is first wherever this form is usual.
# These dates stand in for what the text leaves out, which then shows as a difference.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def iso_date(text: str) -> str:
    """A ValueError says what is wrong, in words that can follow the text."""
    text = text.strip()
    if found := _UP_TO_YEAR.match(text):  # A model may copy on past the date.
        text = found[0]
    try:
        if found := _YEAR_FIRST.match(text):
            return date(*map(int, found.groups())).isoformat()
        orders = (True,) if _DOTTED.match(text) else (False,) if text.isdigit() else (True, False)
        readings = [
            {
                parser.parse(text, default=each, dayfirst=order, ignoretz=True).date()
                for each in _DEFAULTS
            }
            for order in orders
        ]
    except (ValueError, OverflowError) as error:
        raise ValueError("is not a date") from error
    if len(readings[0]) > 1:
        raise ValueError("lacks its day, month or year")
    if readings[0] != readings[-1]:
        raise ValueError("could have its day or its month first")
    return readings[0].pop().isoformat()
