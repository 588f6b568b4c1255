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
_ABOUT_ALL = r"summari[sz]e|summary of|translate|explain|quiz me on|under"


class Scope(NamedTuple):
    spans: tuple[Passage, ...] = ()  # With none, the request is about everything.
    rest: str = ""  # This is the request without the names.
    missing: str = ""  # This is a page or slide that is named, but is not there.
    is_place: bool = False  # The spans are pages or sections, not whole files.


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
        return Scope(joined(spans) or files, rest, "" if spans else found[0], bool(spans))
    for key, document in among.items():
        if named := _named_heading(head, key, document):
            return Scope(joined(named[0]), head.replace(named[1], " ") + tail, is_place=True)
    return Scope(files, head + tail)


def _named_files(request: str, names: Mapping[str, str]) -> tuple[list[str], str]:
    """A name may lack its folder, and its extension too if it is no ordinary word."""
    spellings: dict[str, list[str]] = {}
    for key, name in names.items():
        path = PurePosixPath(name.lower())
        stems = [path.stem] if re.search(r"[^\W\d].*[\d_-]|[\d_-].*[^\W\d]", path.stem) else []
        stems += [re.sub("[_-]+", " ", stem) for stem in stems if len(names) > 1]
        for spelling in {str(path), path.name, *stems} if path.suffix or stems else ():
            spellings.setdefault(spelling, []).append(key)
    ids, lowered = set[str](), request.lower()
    for spelling in sorted((each for each in spellings if each in lowered), key=len, reverse=True):
        pattern = rf"(?<![a-z\d_./-]){re.escape(spelling)}(?![a-z\d_-]|\.[a-z\d])"
        request, count = re.subn(pattern, "the document", request, flags=re.IGNORECASE)
        ids.update(spellings[spelling] if count else ())
    return [key for key in names if key in ids], request


def _named_heading(request: str, key: str, document: Document) -> tuple[list[Passage], str] | None:
    """A heading's words are only a subject, unless the request calls them a part."""
    numbered, lowered = _NUMBERED.search(request), request.lower()
    headings = list(_spans(key, document, document.headings or document.places))
    best: tuple[int, str] | None = None
    for index, (place, _) in enumerate(headings):
        label = one_line(place.label)
        own = _HEADING_NUMBER.match(label)
        if numbered and own and own[2] == numbered[2]:
            if (own[1] or numbered[1]).lower() == numbered[1].lower():
                best = index, numbered[0]
                break
        elif (
            (title := label[own.end() if own else 0 :].lower()) and title in lowered and place.start
        ):
            words = re.escape(title)
            found = re.search(
                rf"\b(?:{_PART})(?: on| about| called)? ['\"“]?{words}\b|\b{words}['\"”]? (?:{_PART})\b"
                rf"|(?:(?<=\W)|^)(?:{_ABOUT_ALL}) (?:the )?['\"“]?(?P<title>{words})\W*$",
                request,
                re.IGNORECASE,
            )
            if found and len(said := found["title"] or found[0]) > len(best[1] if best else ""):
                best = index, said
    if not best:
        return None
    (place, span), *later = headings[best[0] :]
    spans, own = [span], _HEADING_NUMBER.match(place.label)
    for below, span in later:
        is_numbered_below = own and below.label.startswith(f"{own[2]}.")
        if not is_numbered_below and "\n" in document.text[spans[0].start : spans[-1].end].strip():
            break
        spans.append(span)  # A heading with no text of its own leads into the next.
    return spans, best[1]


def _spans(
    key: str, document: Document, places: Sequence[Place]
) -> Iterator[tuple[Place, Passage]]:
    ends = [*(place.start for place in places[1:]), len(document.text)]
    for place, end in zip(places, ends, strict=False):
        if place.start < end:
            yield place, Passage(key, place.start, end)
