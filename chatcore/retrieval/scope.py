"""Finds the files, pages and headings that a request names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from chatcore.documents.document import Document, Place
from chatcore.retrieval.passages import Passage, joined
from chatcore.text import one_line

MAX_READ_CHARACTERS = 1000  # A longer request is mostly pasted text, which names nothing.
_PAGE = "pages?|pp?\\.|seiten?|p[aá]gin[ae]s?|страниц[аеуы]|slides?|folien?|diapositiv[ae]s?"
_PAGES = re.compile(
    rf"\b({_PAGE}) ?(\d{{1,5}})(?: ?(-|\u2013|to|through|and|bis|und|à|et|a|y) ?(\d{{1,5}}))?\b",
    re.I,
)
_PART = "section|chapter|part|heading|sheet|appendix|clause|article|kapitel|abschnitt|chapitre"
_NUMBERED = re.compile(rf"\b({_PART}) (\d+(?:\.\d+)*)\b", re.IGNORECASE)
_HEADING_NUMBER = re.compile(rf"(?:({_PART}) )?(\d+(?:\.\d+)*)\b[.:) -]*", re.IGNORECASE)
_FILE = re.compile(r"[\w-]{1,255}\.(?:pdf|docx?|xlsx?|pptx?|od[tsp]|csv|txt|md|eml|epub)\b", re.I)
_ABOUT_ALL = r"summari[sz]e|summary of|translate|explain|quiz me on|under"


class Scope(NamedTuple):
    spans: tuple[Passage, ...] = ()  # With none, the request is about everything.
    rest: str = ""  # This is the request without the names.
    missing: str = ""  # This page, section or file is named, but is not there.


def find_scope(request: str, documents: Mapping[str, Document], names: Mapping[str, str]) -> Scope:
    """`names` are those of the documents, by id."""
    head, tail = request[:MAX_READ_CHARACTERS], request[MAX_READ_CHARACTERS:]
    ids, head = _named_files(head, names)
    among = {each: documents[each] for each in ids} or documents
    files = tuple(Passage(each, 0, len(documents[each].text)) for each in ids)
    if found := _PAGES.search(head):
        kind = "slide" if found[1].lower().startswith(("slide", "folie", "diapo")) else "page"
        first, last = int(found[2]), int(found[4] or found[2])
        is_pair = (found[3] or "").lower() in ("and", "und", "et", "y")
        numbers = (first, last) if is_pair else range(first, max(first, last) + 1)
        labels = {f"{kind} {number}" for number in numbers}
        spans = [
            span
            for key, document in among.items()
            for place, span in _spans(key, document, document.places)
            if place.label in labels
        ]
        rest = head.replace(found[0], " ") + tail
        return Scope(joined(spans) or files, rest, "" if spans else found[0])
    named = [
        each for key, document in among.items() for each in _named_headings(head, key, document)
    ]
    for _, words in named:
        head = head.replace(words, " ")
    if named:
        return Scope(
            joined(dict.fromkeys(span for spans, _ in named for span in spans)), head + tail
        )
    # A name that is no heading or file may still be a word of the text, such as a clause's number.
    unknown = [*_FILE.findall(head), *(each[0] for each in _NUMBERED.finditer(head))]
    texts = [each.text for each in among.values()]
    missing = (it for it in unknown if not any(it.split()[-1] in text for text in texts))
    return Scope(files, head + tail, next(missing, ""))


def _named_files(request: str, names: Mapping[str, str]) -> tuple[list[str], str]:
    """A name may lack its folder. Without its extension it must stand where a file's name would."""
    spellings: dict[str, list[str]] = {}
    exact = set()
    for key, name in names.items():
        path = PurePosixPath(name.lower())
        exact |= {str(path), path.name} if path.suffix else set()
        for spelling in {str(path), path.name, path.stem, re.sub("[_-]+", " ", path.stem)} - {""}:
            spellings.setdefault(spelling, []).append(key)
    ids, lowered = set[str](), request.lower()
    for spelling in sorted((each for each in spellings if each in lowered), key=len, reverse=True):
        pattern = rf"(?<![a-z\d_./-]){re.escape(spelling)}(?![a-z\d_-]|\.[a-z\d])"
        is_telling = len(names) > 1 and re.search(r"\D.*\d|[\W_]\w$|[_-]", spelling)
        if spelling in exact or is_telling:
            found = re.search(pattern, request, re.IGNORECASE)
        else:
            whole = rf"(?:{_ABOUT_ALL}) (?:the )?{pattern}(?:\W*$| (?:to|into|in)\b)"
            whole += rf"|{pattern} (?:file|document|pdf)"
            found = re.search(whole, request, re.IGNORECASE)
        if found:
            ids.update(spellings[spelling])
            request = re.sub(rf"(?:\bthe )?{pattern}", "the document", request, flags=re.IGNORECASE)
    return [key for key in names if key in ids], request


def _named_headings(
    request: str, key: str, document: Document
) -> Iterator[tuple[list[Passage], str]]:
    """Yield each section, and the words that name it. A heading's words alone are only a subject."""
    numbered, lowered = list(_NUMBERED.finditer(request)), request.lower()
    headings = list(_spans(key, document, document.headings or document.places))
    for index, (place, _) in enumerate(headings):
        label = one_line(place.label)
        own = _HEADING_NUMBER.match(label)
        said = [
            each[0]
            for each in numbered
            if own and own[2] == each[2] and (own[1] or each[1]).lower() == each[1].lower()
        ]
        title = label[own.end() if own else 0 :].lower()
        if title and title in lowered and place.start:
            words = re.escape(title)
            found = re.search(
                rf"\b(?:{_PART})(?: on| about| called)? ['\"“]?{words}\b|\b{words}['\"”]? (?:{_PART})\b"
                rf"|\b(?:{_ABOUT_ALL}) (?:the )?['\"“]?(?P<title>{words})\W*$",
                request,
                re.IGNORECASE,
            )
            said += [found["title"] or found[0]] if found else []
        if said:
            yield _with_subsections(document, headings[index:]), said[0]


def _with_subsections(document: Document, headings: list[tuple[Place, Passage]]) -> list[Passage]:
    """A subsection shows by its number or its Markdown level, or follows a heading with no text."""

    def level(place: Place) -> int:
        start = document.text[place.start : place.start + 7]
        return len(start) - len(start.lstrip("#"))

    (place, span), *later = headings
    spans, own = [span], _HEADING_NUMBER.match(place.label)
    for below, span in later:
        is_below = 0 < level(place) < level(below) or (own and below.label.startswith(f"{own[2]}."))
        if not is_below and "\n" in document.text[spans[0].start : spans[-1].end].strip():
            break
        spans.append(span)
    return spans


def _spans(
    key: str, document: Document, places: Sequence[Place]
) -> Iterator[tuple[Place, Passage]]:
    ends = [*(place.start for place in places[1:]), len(document.text)]
    for place, end in zip(places, ends, strict=False):
        if place.start < end:
            yield place, Passage(key, place.start, end)
