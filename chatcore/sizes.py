"""Byte counts as people write them."""

import re

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(text: str) -> int:
    """`72MB` counts in thousands and `72MiB` in 1,024s."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?|\.\d+) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 512MB or 1.5GB")
    number, prefix, binary = match.groups("")
    unit: int = (1024 if binary else 1000) ** _POWERS[prefix]
    return round(float(number) * unit)


def format_size(num_bytes: int) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if num_bytes >= size:
            return f"{num_bytes / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{num_bytes} bytes"
