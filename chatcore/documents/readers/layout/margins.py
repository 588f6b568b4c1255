"""Takes running headers, footers and page numbers off the pages."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from chatcore.documents.readers.layout.page import Page, TextLine

_MARGIN = 0.15  # This share of a page's height, at its top and bottom, may hold running lines.
_MAX_LINES = 4
_MAX_PAGES_APART = 2  # Left and right pages may have different lines.
_MAX_FRONT_PAGES = 30
_PAGE = r"\b(?:page|pg|p|seite|s|página|pagina|pág|strona|sida|side|стр)\b\.?"
_ONLY_A_NUMBER = re.compile(
    rf"\W*(?:{_PAGE} ?)?(?:\d+|[ivx]+)(?: ?(?:of|von|de|sur|di|van|/) ?\d+)?\W*", re.IGNORECASE
)


def take_margins(pages: list[Page], body_size: float) -> tuple[list[str], list[str]]:
    """Return the running headers and the footers, each once, and without bare page numbers."""
    seen: dict[tuple[bool, str], list[tuple[int, TextLine]]] = defaultdict(list)
    for index, page in enumerate(pages):
        for is_top, line in _outer_lines(page):
            for key in _keys(line.text, index):
                seen[is_top, key].append((index, line))
    dropped: set[int] = set()
    kept: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for (is_top, _), found in seen.items():
        if not (repeats := _repeats(found)):
            continue
        # A large line that comes back only here and there is a heading, as on a slide that goes on.
        is_large = repeats[0].size > 1.15 * body_size > 0
        if not is_large or len(repeats) > max(2, 0.6 * len(pages)):
            if id(repeats[0]) not in dropped and not _ONLY_A_NUMBER.fullmatch(repeats[0].text):
                kept[is_top][repeats[0].text] = None
            dropped.update(map(id, repeats))
    for page in pages:
        page.items[:] = [item for item in page.items if id(item) not in dropped]
    return list(kept[True]), list(kept[False])


def _outer_lines(page: Page) -> Iterator[tuple[bool, TextLine]]:
    """Yield the lines in each margin that a gap sets off from the text."""
    for is_top in (True, False):
        spans = [
            (it.top, it.bottom) if is_top else (page.height - it.bottom, page.height - it.top)
            for it in page.items
        ]
        order = sorted(range(len(spans)), key=spans.__getitem__)[: _MAX_LINES + 1]
        count = 0
        for position, (index, following) in enumerate(pairwise(order), 1):
            near, far = spans[index]
            if far > _MARGIN * page.height or not isinstance(page.items[index], TextLine):
                break
            count = position if spans[following][0] - far > 0.6 * (far - near) else count
        outer = (page.items[index] for index in order[:count])
        yield from ((is_top, line) for line in outer if isinstance(line, TextLine))


def _keys(text: str, index: int) -> Iterator[str]:
    """A number may differ between pages only as the page's own does, or invoices would lose theirs."""
    yield text
    if _ONLY_A_NUMBER.fullmatch(text) and not re.search(r"\d", text):
        yield "a Roman numeral"
    for found in re.finditer(r"(?<![\d.,])\d{1,5}(?!\d|[.,]\d)", text):
        before, after, offset = text[: found.start()], text[found.end() :], int(found[0]) - index
        is_named = re.search(rf"{_PAGE} ?$", before, re.IGNORECASE) or _ONLY_A_NUMBER.fullmatch(
            text
        )
        # In "Step 2" or "Invoice 17" it is what the page is about.
        is_label = re.fullmatch(r"\w+\.? #?", before) and not re.match(r" \w", after)
        if is_named or (abs(offset) <= _MAX_FRONT_PAGES and not is_label):
            yield f"{before}<{offset}>{after}"


def _repeats(found: list[tuple[int, TextLine]]) -> list[TextLine]:
    """Keep the lines that have a twin at the same height on a page nearby."""
    twins: dict[int, TextLine] = {}
    for (index, line), (next_index, twin) in pairwise(found):
        is_level = abs(line.top - twin.top) <= 1.5 * (line.bottom - line.top)
        if 0 < next_index - index <= _MAX_PAGES_APART and is_level:
            twins |= {id(line): line, id(twin): twin}
    return list(twins.values())
