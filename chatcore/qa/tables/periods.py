"""Finds the days, months, quarters and years that a question names."""

from __future__ import annotations

import calendar
import re
from typing import NamedTuple

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}
# "May" is a month only after a preposition, or with a capital inside the sentence.
_MAY = r"(?<=.)(?-i:May)|(?:(?<=\bin )|(?<=\bof )|(?<=\bto )|(?<=\d ))may"
_MONTH = "|".join(each if each != "may" else _MAY for each in _MONTHS)
_YEAR = r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"\b(?P<iso>{_YEAR}-\d\d(?:-\d\d)?)\b|\b(?P<numeric>\d\d?[-/.]\d\d?[-/.]{_YEAR})\b"
    rf"|\b(?:(?P<day>\d\d?)(?:st|nd|rd|th|\.)? (?:of )?)?(?P<month>{_MONTH})\b"
    rf"(?: (?P<later>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? (?:of )?(?P<year>{_YEAR})\b)?"
    rf"|\bQ(?P<quarter>[1-4])(?: (?:of )?(?P<of>{_YEAR}))?\b|\b(?P<alone>{_YEAR})\b",
    re.IGNORECASE,
)


class Period(NamedTuple):
    mention: str
    span: range  # This is where it stands in the question.
    name: str
    low: int  # Its first and last day are YYYYMMDD, or MMDD if it has no year.
    high: int


def periods_in(question: str, is_day_first: bool) -> list[Period]:
    periods: list[Period] = []
    # In "from November to February 2024", a month takes its year from the next that is named.
    for found in reversed(list(_DATE.finditer(question))):
        if found["iso"]:
            year, month, day = [*map(int, found["iso"].split("-")), 0][:3]
        elif found["numeric"]:
            day, month, year = map(int, re.split("[-/.]", found["numeric"]))
            if month > 12 or (day <= 12 and not is_day_first):
                day, month = month, day
        else:
            year = int(found["year"] or found["of"] or found["alone"] or 0)
            month, day = (
                _MONTHS.get((found["month"] or "").lower(), 0),
                int(found["day"] or found["later"] or 0),
            )
        quarter = int(found["quarter"] or 0)
        first, last = (3 * quarter - 2, 3 * quarter) if quarter else (month or 1, month or 12)
        low, high = first * 100 + (day or 1), last * 100 + (day or 31)
        if not year and periods and periods[0].low > 10_000:
            year, end = divmod(periods[0].high, 10_000)
            year -= low > end and question[found.end() :].startswith(" to ")
        if last <= 12:
            parts = day, f"Q{quarter}" if quarter else calendar.month_name[month], year
            name, start = " ".join(str(each) for each in parts if each), year * 10_000
            periods.insert(
                0, Period(found[0], range(*found.span()), name, start + low, start + high)
            )
    return periods
