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
_NAMED_NUMBER = re.compile(
    r"\W*\b(?:page|seite|página) \d+(?: (?:of|von|de|sur|/) \d+)?$", re.IGNORECASE
)
_LABEL = re.compile(r"(?:\b(?:no|nr|number|id|ref|invoice|order)\.?|[#:]) ?$", re.IGNORECASE)


def take_margins(pages: list[Page], body_size: float) -> tuple[list[str], list[str]]:
    """Return the running headers and the footers, each once, and without bare page numbers."""
    margins = [(is_top, _outer_lines(page, is_top)) for page in pages for is_top in (True, False)]
    seen: dict[tuple[bool, str], list[tuple[int, TextLine]]] = defaultdict(list)
    for index, (is_top, lines) in enumerate(margins):
        for line in lines:
            for key in _keys(line.text, index // 2):
                seen[is_top, key].append((index // 2, line))
    running: dict[int, tuple[str, bool]] = {}
    for (_, key), found in seen.items():
        repeats = _repeats(found)
        # A large line that comes back only here and there is a heading, as on a slide that goes on.
        is_large = repeats and repeats[0].size > 1.15 * body_size > 0
        if not is_large or len(repeats) > max(2, 0.6 * len(pages)):
            # It is certain if it has the page's number, or is on every page after the first.
            is_certain = key != found[0][1].text or len({at for at, _ in found} | {0}) == len(pages)
            running |= {id(line): (key, is_certain) for line in repeats}
    dropped: set[int] = set()
    kept: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for is_top, lines in margins:
        is_outermost, is_whole = True, all(id(line) in running for line in lines)
        for line in lines:
            key, is_certain = running.get(id(line), ("", False))
            # Where each page is a record, such as a payslip, a field's value may repeat by chance.
            is_field = ": " in line.text and not (is_whole and is_certain)
            is_outermost = is_outermost and bool(key) and not is_field
            if key and _ONLY_A_NUMBER.fullmatch(line.text):
                dropped.add(id(line))
            elif is_outermost:
                dropped.add(id(line))
                kept[is_top].setdefault(key, _NAMED_NUMBER.sub("", line.text))
    for page in pages:
        page.items[:] = [item for item in page.items if id(item) not in dropped]
    return list(dict.fromkeys(kept[True].values())), list(dict.fromkeys(kept[False].values()))


def _outer_lines(page: Page, is_top: bool) -> list[TextLine]:
    """List the lines in a margin that a gap sets off from the text, the outermost first."""
    spans = [
        (it.top, it.bottom) if is_top else (page.height - it.bottom, page.height - it.top)
        for it in page.items
    ]
    order = sorted(range(len(spans)), key=spans.__getitem__)[: _MAX_LINES + 1]
    count = 0
    for position, (index, following) in enumerate(pairwise(order), 1):
        near, far = spans[index]
        if far > _MARGIN * page.height or not isinstance(line := page.items[index], TextLine):
            break
        # A publisher may stamp a page's number close under its text.
        if spans[following][0] - far > 0.6 * (far - near) or line.text.isdigit():
            count = position
    return [each for index in order[:count] if isinstance(each := page.items[index], TextLine)]


def _keys(text: str, index: int) -> Iterator[str]:
    """A number may differ between pages only as the page's own does, or invoices would lose theirs."""
    if not re.fullmatch(r"\W*\d+\W*", text):  # A number that stays the same is no page's.
        yield text
    if _ONLY_A_NUMBER.fullmatch(text) and not re.search(r"\d", text):
        yield "a Roman numeral"
    for found in re.finditer(r"(?<![\d.,])\d{1,5}(?!\d|[.,]\d)", text):
        before, after, offset = text[: found.start()], text[found.end() :], int(found[0]) - index
        is_named = re.search(rf"{_PAGE} ?$", before, re.IGNORECASE) or _ONLY_A_NUMBER.fullmatch(
            text
        )
        # In "Step 2" or "Invoice 17" it is what the page is about.
        is_label = _LABEL.search(before) or (re.fullmatch(r"\w+ ", before) and after[:1] != " ")
        is_at_edge = not (re.search(r"\w", before) and re.search(r"\w", after))
        if is_named or (abs(offset) <= _MAX_FRONT_PAGES and is_at_edge and not is_label):
            yield f"{before}<{offset}>{after}"


def _repeats(found: list[tuple[int, TextLine]]) -> list[TextLine]:
    """Keep the lines that have a twin at the same height on a page nearby."""
    twins: dict[int, TextLine] = {}
    for (index, line), (next_index, twin) in pairwise(found):
        is_level = abs(line.top - twin.top) <= 1.5 * (line.bottom - line.top)
        if 0 < next_index - index <= _MAX_PAGES_APART and is_level:
            twins |= {id(line): line, id(twin): twin}
    return list(twins.values())
