"""RTF: its paragraphs and tables, with footnotes and text boxes where they are anchored."""

from __future__ import annotations

import re
from itertools import groupby

from striprtf.striprtf import rtf_to_text

from chatcore.documents.grids.cells import Cell
from chatcore.documents.readers.blocks import Block, name_tick_boxes, raised
from chatcore.documents.readers.tables import table_blocks

# striprtf ends a cell with a bar, which text may hold too. These private characters stand in.
_CELL, _ROW, _ROW_START, _ASIDE, _ASIDE_END, _RAISED = "\uf8f0\uf8f1\uf8f2\uf8f3\uf8f4\uf8f5"
_DELETED = "\uf8f6"  # It stands on both sides of a tracked deletion.
_MARKS = {
    "cell": _CELL,
    "row": _ROW,
    "trowd": _ROW_START,
    "intbl": _ROW_START,
    "super": _RAISED,
    "nestcell": " ",
}
_ASIDES = {"footnote": "Footnote: ", "annotation": "Comment: ", "shptxt": ""}
_WRAPPERS = ("shp", "shpinst")
_TOKEN = re.compile(r"(?:\\\*)?\\([a-z]+)(?:-?\d+)? ?|\\.|[{}]", re.DOTALL)


def read_rtf(data: bytes) -> list[Block]:
    declared = re.search(rb"\\ansicpg(125\d)", data[:1000])
    source = data.decode(f"cp{declared[1].decode()}" if declared else "cp1252", "replace")
    text = rtf_to_text(_marked(source), errors="replace")
    text = re.sub(f"{_DELETED}[^{_DELETED}]*{_DELETED}", "", text).replace(_DELETED, "")
    text = re.sub(
        rf"(\d?){_RAISED}(\S?\S?)", lambda found: found[1] + raised(found[1], found[2]), text
    )
    return _blocks(name_tick_boxes(text.replace(_RAISED, "")))


def _marked(source: str) -> str:
    """Mark what striprtf would lose: the ends of cells, and the groups that it leaves out."""
    depth, aside_depths = 0, list[int]()
    deleted_at = 0  # This is the depth of the group in which deleted text began, or else 0.

    def spelt(text: str) -> str:
        return "".join(f"{{\\uc0\\u{ord(each)} }}" for each in text)

    def replace(found: re.Match[str]) -> str:
        nonlocal depth, deleted_at
        word, token = found[1] or "", found[0]
        depth += (token == "{") - (token == "}")
        is_restored = word == "plain" or (word == "deleted" and token.rstrip().endswith("0"))
        if deleted_at and (depth < deleted_at or (is_restored and depth == deleted_at)):
            deleted_at, token = 0, spelt(_DELETED) + token
        elif word == "deleted" and not (deleted_at or is_restored):
            deleted_at, token = depth, spelt(_DELETED)
        if aside_depths and aside_depths[-1] > depth:
            aside_depths.pop()
            return spelt(_ASIDE_END) + token
        if word in _ASIDES:
            aside_depths.append(depth)
            return spelt(_ASIDE + _ASIDES[word])
        return spelt(_MARKS.get(word, "")) or "{}" if word in (*_MARKS, *_WRAPPERS) else token

    return _TOKEN.sub(replace, source)


def _blocks(text: str) -> list[Block]:
    asides = iter(re.findall(rf"{_ASIDE}([^{_ASIDE}{_ASIDE_END}]*){_ASIDE_END}", text))
    text = re.sub(rf"{_ASIDE}[^{_ASIDE}{_ASIDE_END}]*{_ASIDE_END}", _ASIDE_END, text)
    units = re.findall(rf"{_ROW_START}[^{_ROW}]*{_ROW}|[^\n{_ROW_START}]+", text)
    blocks: list[Block] = []
    for is_table, run in groupby(units, lambda unit: unit.endswith(_ROW)):
        for group in [list(run)] if is_table else ([unit] for unit in run):
            if is_table:
                rows = (unit.split(_CELL)[:-1] for unit in group)
                blocks += table_blocks([Cell(_unmarked(cell)) for cell in row] for row in rows)
            else:
                blocks.append(Block(_unmarked(group[0]).strip()))
            count = sum(unit.count(_ASIDE_END) for unit in group)
            blocks += [Block(" ".join(_unmarked(next(asides, "")).split())) for _ in range(count)]
    return blocks


def _unmarked(text: str) -> str:
    return re.sub(f"[{_CELL}-{_RAISED}]", "", text.replace(_CELL, " "))
