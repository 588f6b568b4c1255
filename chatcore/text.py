"""Repairs and splits text from outside."""

import csv
import json
import unicodedata

_MAX_NAME_CHARACTERS = 500


def well_formed(text: str) -> str:
    """JSON and file names can carry half a surrogate pair, which tokenizers and SQL reject."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "")


def file_name(name: str) -> str:
    """A long name keeps its end, which has the extension."""
    return well_formed(name)[-_MAX_NAME_CHARACTERS:]


def one_line(text: str) -> str:
    return " ".join(text.split())


def letters_of(text: str) -> str:
    """Keep what stays the same when spaces, hyphens and ligatures are mended."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text)))


def cell_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def split_list(text: str) -> list[str]:
    """At commas and line breaks. An entry that holds a comma goes in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [entry.strip() for row in rows for entry in row if entry.strip()]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
