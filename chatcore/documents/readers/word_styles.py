"""What a Word paragraph's text does not show: that it is a heading, and its number in a list."""

from __future__ import annotations

import re
from collections import defaultdict

from chatcore.documents.readers.archive import Element, attribute, find, find_all

_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_ROMAN_DIGITS = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")
_BODY_TEXT_LEVEL = "9"


class Styles:
    def __init__(self, styles: Element | None, numbering: Element | None) -> None:
        self._styles = {attribute(each, "styleId"): each for each in find_all(styles, "style")}
        self._lists = {attribute(each, "numId"): each for each in find_all(numbering, "num")}
        self._levels = {
            attribute(scheme, "abstractNumId"): dict(enumerate(find_all(scheme, "lvl")))
            for scheme in find_all(numbering, "abstractNum")
        }
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # By scheme and level

    def is_heading(self, properties: Element | None) -> bool:
        names = (_value(style, "name").lower() for style in self._ancestry(properties))
        level = self._inherited(properties, "outlineLvl")
        return level != _BODY_TEXT_LEVEL and (
            bool(level) or any(re.fullmatch(r"heading \d|title", name) for name in names)
        )

    def next_label(self, properties: Element | None) -> str:
        """Count the paragraph, and return its "-" or "4.2", if any."""
        instance = self._lists.get(self._inherited(properties, "numPr", "numId"))
        scheme = _value(instance, "abstractNumId")
        level = int(self._inherited(properties, "numPr", "ilvl") or 0)
        levels, counts = self._levels.get(scheme, {}), self._counts[scheme]
        if instance is None or level not in levels:
            return ""
        if _value(levels[level], "numFmt") == "bullet":
            return "-"

        def start(index: int) -> int:
            return int(_value(levels.get(index), "start") or 1)

        counts[level] = counts.get(level, start(level) - 1) + 1
        for override in find_all(instance, "lvlOverride"):
            restart = find(override, "startOverride")
            if restart is not None and attribute(override, "ilvl") == str(level):
                counts[level] = int(attribute(restart, "val", "1"))
                override.remove(restart)  # It holds for the list's first item.
        for deeper in [index for index in counts if index > level]:
            del counts[deeper]

        def number(found: re.Match[str]) -> str:
            index = int(found[1]) - 1
            return _spell(counts.get(index, start(index)), _value(levels.get(index), "numFmt"))

        return re.sub(r"%(\d)", number, _value(levels[level], "lvlText"))

    def _inherited(self, properties: Element | None, *path: str) -> str:
        sources = [properties, *(find(style, "pPr") for style in self._ancestry(properties))]
        return next(filter(None, (_value(source, *path) for source in sources)), "")

    def _ancestry(self, properties: Element | None) -> list[Element]:
        styles: list[Element] = []
        style = self._styles.get(_value(properties, "pStyle"))
        while style is not None and style not in styles:
            styles.append(style)
            style = self._styles.get(_value(style, "basedOn"))
        return styles


def _value(element: Element | None, *path: str) -> str:
    return attribute(find(element, *path), "val")


def _spell(number: int, form: str) -> str:
    text = str(number)
    if form.endswith("Letter") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman") and 0 < number < 4000:
        text = ""
        for value, digits in zip(_ROMAN_VALUES, _ROMAN_DIGITS, strict=True):
            text, number = text + digits * (number // value), number % value
    return "" if form == "none" else text.upper() if form.startswith("upper") else text
