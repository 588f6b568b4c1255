"""The text of the charts and diagrams that Word, PowerPoint and Excel share."""

from __future__ import annotations

from chatcore.documents.readers.archive import Archive, Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import Block, line_of, raised, without_repeats
from chatcore.documents.readers.equations import linear


def paragraphs(element: Element | None) -> list[Block]:
    return [Block(_text(paragraph)) for paragraph in find_all(element, "p")]


def _text(parent: Element) -> str:
    text = ""
    for part in parent[:1] if tag(parent) == "AlternateContent" else parent:
        if tag(part) in ("oMath", "oMathPara"):
            text += linear(part)
        elif tag(part) in ("t", "br"):
            text += "\n" if tag(part) == "br" else part.text or ""
        elif attribute(find(part, "rPr"), "baseline", "0")[0] not in "-0":
            text += raised(text, _text(part))
        else:
            text += _text(part)
    return text


def sheet_drawings(archive: Archive, sheet: str) -> list[Block]:
    """Return a sheet's text boxes. Its charts only repeat its cells."""
    parts = map(archive.xml, archive.related(sheet, "drawing").values())
    return without_repeats(block for part in parts for block in paragraphs(part))


def chart_blocks(chart: Element) -> list[Block]:
    """Return the chart's titles, then a line for each series."""

    def points(series: Element, *names: str) -> dict[str, str]:
        found = (point for name in names for point in find_all(find(series, name), "pt"))
        return {attribute(point, "idx"): "".join(point.itertext()).strip() for point in found}

    blocks = [block for title in find_all(chart, "title") for block in paragraphs(title)]
    for series in find_all(chart, "ser"):
        labels, values = points(series, "cat", "xVal"), points(series, "val", "yVal")
        cells = (
            f"{labels[key]}: {value}" if key in labels else value for key, value in values.items()
        )
        blocks.append(Block(line_of([*points(series, "tx").values(), *cells]), "line"))
    return blocks
