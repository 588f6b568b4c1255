"""Cuts a long text into sections, at pages or headings where it can."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise

from chatcore.documents.document import Document

_LEAST_FILL = 0.6
_GAPS = ("\n\n", "\n", ". ", "。", " ")


def cut_sections(
    document: Document, count_tokens: Callable[[list[str]], list[int]], whole: int, limit: int
) -> list[tuple[int, int, int]]:
    """Return each section's start, end and tokens. A text of up to `whole` tokens is not cut."""
    text = document.text
    cuts = _possible_cuts(document, longest=max(1, min(1000, limit // 8)))
    counts = count_tokens([text[start:end] for start, end in pairwise(cuts)])
    before = [0, *accumulate(counts)]
    if before[-1] <= whole:
        return [(0, len(text), before[-1])]
    places = {place.start for place in document.places}

    def merit(index: int) -> tuple[bool, bool, int]:
        return cuts[index] in places, text.endswith("\n\n", 0, cuts[index]), index

    sections, first = [], 0
    while first < len(counts):
        remaining = before[-1] - before[first]
        size = limit if remaining <= limit or remaining > 1.3 * limit else remaining * 0.6
        last = max(first + 1, bisect_right(before, before[first] + size) - 1)
        if last < len(counts):
            earliest = bisect_right(before, before[first] + _LEAST_FILL * size)
            last = max(range(min(earliest, last), last + 1), key=merit)
        sections.append((cuts[first], cuts[last], before[last] - before[first]))
        first = last
    return sections


def _possible_cuts(document: Document, longest: int) -> list[int]:
    text, cuts = document.text, [0]
    for end in [*(place.start for place in document.places if place.start), len(text)]:
        while end - cuts[-1] > longest:
            low, high = cuts[-1] + longest // 4, cuts[-1] + longest
            found = (at + len(gap) for gap in _GAPS if (at := text.rfind(gap, low, high)) >= 0)
            cuts.append(next(found, high))
        cuts.append(end)
    return cuts
