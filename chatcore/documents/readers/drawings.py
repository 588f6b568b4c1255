"""The text of the charts and diagrams that Word and PowerPoint share."""

from __future__ import annotations

from chatcore.documents.readers.archive import Element, attribute, find, find_all, tag
from chatcore.documents.readers.blocks import Block, line_of


def paragraphs(element: Element | None) -> list[Block]:
    def text(paragraph: Element) -> str:
        pieces = (part for part in paragraph.iter() if tag(part) in ("t", "br"))
        return "".join("\n" if tag(part) == "br" else part.text or "" for part in pieces)

    return [Block(text(paragraph)) for paragraph in find_all(element, "p")]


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
        blocks.append(line_of([*points(series, "tx").values(), *cells]))
    return blocks
