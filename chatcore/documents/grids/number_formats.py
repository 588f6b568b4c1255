"""Shows a sheet's value as its number format does (ECMA-376, part 1, 18.8.31), in English."""

from __future__ import annotations

import datetime
import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from chatcore.documents.grids.cells import EMPTY, Cell

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|y+|m+|d+|h+|s+|e[-+]0+'
    r"|[#?]+/(?:[#?]+|\d+)|(?:[#0?]|\.[#0?])[#0?,.]*|.",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\.?[#0?][#0?,.]*")
_CONDITION = re.compile(r"\[([<>=]{1,2})(-?\d+(?:\.\d+)?)\]")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
# These follow the reader's own region, so no spelling is the file's.
_REGIONAL = re.compile(r"mm-dd-yy$|m/d/yy(?: h:mm)?$|\[\$-(?:F[48]00|x-sys)", re.IGNORECASE)
_EVERY_DIGIT = Context(prec=400, rounding=ROUND_HALF_UP)
Moment = datetime.date | datetime.time | datetime.timedelta


class _Section(NamedTuple):
    tokens: list[str]
    condition: re.Match[str] | None


def cell_of(value: object, code: str = "General") -> Cell:
    if value is None or isinstance(value, str):
        return Cell(value) if value else EMPTY
    if isinstance(value, bool):
        return Cell(str(value).upper(), value)
    if isinstance(value, int | float):
        is_plain = code in ("General", "@") or not math.isfinite(value)
        return Cell(("" if is_plain else _show_number(value, code)) or _general(value), value)
    assert isinstance(value, Moment)
    iso = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.date) else str(value)
    is_plain = code == "General" or bool(_REGIONAL.match(code))
    shown = "" if is_plain else _show_moment(value, _sections(code)[0].tokens)
    return Cell(shown or iso.partition(".")[0], iso)


def _general(number: float) -> str:
    return f"{number:.15g}"  # A spreadsheet keeps this many digits.


@cache
def _sections(code: str) -> list[_Section]:
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    return [
        _Section(part, next(filter(None, map(_CONDITION.fullmatch, part)), None)) for part in parts
    ]


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "_*[":
        return " " if token[0] == "_" else ""
    return token.strip('"') if token[0] == '"' else token[-1] if token[0] == "\\" else token


def _choose_section(number: float, code: str) -> tuple[list[str], str]:
    """Return the tokens for this number, and the minus sign unless they show that themselves."""
    sections = [each for each in _sections(code)[:3] if "@" not in each.tokens]
    sign = "-" if number < 0 else ""
    if any(each.condition for each in sections):
        for tokens, condition in sections:
            compare = condition and _COMPARISONS.get(condition[1])
            if not (condition and compare) or compare(number, float(condition[2])):
                return tokens, "" if {"-", "\\-", "(", "\\("} & set(tokens) else sign
        return [], sign
    if number < 0 and sections[1:]:
        # Where only its colour marks a loss, the text needs a sign.
        shown = "".join(map(_literal, sections[1].tokens))
        return sections[1].tokens, "" if re.search(r"[-(\u2212\u25b2\u25b3]|[CD]R", shown) else sign
    return (sections[2 if number == 0 and sections[2:] else 0].tokens if sections else []), sign


def _show_number(number: float, code: str) -> str:
    tokens, sign = _choose_section(number, code)
    size = abs(Decimal(_general(number))).scaleb(2 * tokens.count("%"))
    parts = [_general(abs(number)) if it.lower() == "general" else _literal(it) for it in tokens]
    runs = [index for index, token in enumerate(tokens) if _DIGITS.fullmatch(token)]
    fraction = next((i for i, it in enumerate(tokens) if re.match(r"[#?]+/", it)), None)
    power = next((i for i, it in enumerate(tokens) if re.match(r"[eE][-+]0", it)), None)
    if fraction is not None:
        whole, parts[fraction] = _as_fraction(size, tokens[fraction], has_whole=bool(runs))
        for index in runs:
            parts[index] = whole
    elif power is not None and runs:
        decimals = len(tokens[runs[0]].partition(".")[2])
        parts[runs[0]], _, exponent = f"{float(size):.{decimals}E}".partition("E")
        parts[power] = f"E{exponent}"
    elif runs[1:] and not any("." in tokens[index] for index in runs[:-1]):
        # A telephone number or a postcode is dealt out over several runs, from the right.
        digits = _fixed(size, "".join(tokens[index] for index in runs).replace(",", ""))
        for index in reversed(runs[1:]):
            width = len(tokens[index].replace(",", ""))
            digits, parts[index] = digits[:-width], digits[-width:]
        parts[runs[0]] = digits
    elif runs:
        for index in runs:
            parts[index] = ""
        parts[runs[0]] = _fixed(size, "".join(tokens[index] for index in runs))
    text = " ".join("".join(parts).split())
    return sign + text if re.search("[1-9]", text) else text


def _fixed(size: Decimal, pattern: str) -> str:
    stem = pattern.rstrip(",")
    whole, _, decimals = stem.partition(".")
    # Each comma at the end divides by a thousand.
    thousands = len(pattern) - len(stem) + len(whole) - len(whole.rstrip(","))
    step = Decimal(1).scaleb(-min(len(decimals), 30))
    rounded = size.scaleb(-3 * thousands).quantize(step, context=_EVERY_DIGIT)
    left, _, right = format(rounded, ",f" if "," in whole.rstrip(",") else "f").partition(".")
    left = left.lstrip("0").zfill(whole.count("0")) or "0" * ("?" not in whole)
    right = right.rstrip("0").ljust(decimals.count("0"), "0")
    return f"{left}.{right}" if right else left


def _as_fraction(size: Decimal, pattern: str, has_whole: bool) -> tuple[str, str]:
    below = pattern.partition("/")[2]
    if below.isdecimal() and int(below):
        denominator = int(below)
    else:
        denominator = Fraction(size).limit_denominator(10 ** len(below) - 1).denominator
    numerator = round(size * denominator)
    whole, rest = divmod(numerator, denominator) if has_whole else (0, numerator)
    return str(whole) if whole or not rest else "", f"{rest}/{denominator}" if rest else ""


def _show_moment(value: Moment, tokens: list[str]) -> str:
    origin = datetime.datetime(1900, 1, 1)
    if isinstance(value, datetime.timedelta):
        if value < datetime.timedelta():
            return f"-{_show_moment(-value, tokens)}"
        moment = origin + value
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(origin, value)
    else:
        moment = datetime.datetime.fromisoformat(value.isoformat())
    names = [token.lower() for token in tokens]
    fields = [index for index, name in enumerate(names) if re.match(r"\[?[ymdhs]+\]?$", name)]
    units = {index: names[index].strip("[")[0] for index in fields}
    is_twelve_hours = bool({"am/pm", "a/p"} & set(names))
    parts = list(map(_literal, tokens))
    for position, index in enumerate(fields):
        name, unit = names[index], units[index]
        before, after = fields[max(0, position - 1)], fields[min(position + 1, len(fields) - 1)]
        is_minutes = unit == "m" and len(name) < 3 and (units[before] == "h" or units[after] == "s")
        if name.startswith("["):
            seconds = (moment - origin).total_seconds()
            parts[index] = str(int(seconds // {"h": 3600, "m": 60}.get(unit, 1)))
        elif unit == "y" or (len(name) > 2 and unit in "md"):
            short, long = {"y": ("%y", "%Y"), "m": ("%b", "%B"), "d": ("%a", "%A")}[unit]
            parts[index] = moment.strftime(long if len(name) > 3 - (unit == "y") else short)
        else:
            hour = (moment.hour - 1) % 12 + 1 if is_twelve_hours else moment.hour
            month = moment.minute if is_minutes else moment.month
            number = {"m": month, "d": moment.day, "h": hour, "s": moment.second}[unit]
            parts[index] = str(number).zfill(len(name))
    for index, name in enumerate(names):
        if name in ("am/pm", "a/p"):
            parts[index] = "AM" if moment.hour < 12 else "PM"
        elif re.fullmatch(r"\.0+", name):
            parts[index] = f".{moment.microsecond:06}"[: len(name)]
    return " ".join("".join(parts).split()) if fields else ""
