"""XLSX: each sheet's cells as they are shown, then its comments and text boxes."""

from __future__ import annotations

import contextlib
import io
import re

from openpyxl.utils import coordinate_to_tuple

from chatcore.documents import limits
from chatcore.documents.grids.xlsx import Sheet, open_sheets
from chatcore.documents.readers import drawings
from chatcore.documents.readers.archive import Archive, attribute, find, find_all
from chatcore.documents.readers.blocks import Extraction
from chatcore.documents.readers.excel_binary import stored_values
from chatcore.documents.readers.sheets import Comments, sheet_blocks, too_many_cells
from chatcore.errors import DocumentError

# A formula whose result is text may well give an empty one.
_UNCOMPUTED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*+><f\b[^<>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)
_ADVICE = "Open it in a spreadsheet program, and save it again."


def read_xlsx(archive: Archive, workbook: str, data: bytes) -> Extraction:
    paths = archive.related(workbook, "worksheet")
    parts = {
        attribute(each, "name"): paths[attribute(each, "id")]
        for each in find_all(archive.xml(workbook), "sheet")
        if attribute(each, "id") in paths
    }
    sheets: list[Sheet] = []
    with contextlib.suppress(TypeError, ValueError, LookupError, OSError):
        sheets = open_sheets(io.BytesIO(data))
    for sheet in sheets:
        if sheet.is_larger_than(limits.MAX_SHEET_CELLS):
            raise too_many_cells(sheet.name)
    warnings = []
    rows = {sheet.name: sheet.rows() for sheet in sheets}
    if not rows:  # openpyxl refuses Strict workbooks and unusual styles, which Excel opens.
        rows = stored_values(data, ".xlsx", list(parts))
        warnings.append("Its styles cannot be read, so numbers have no formats.")
    blocks = []
    for name, part in parts.items():
        drawn = drawings.sheet_drawings(archive, part)
        blocks += sheet_blocks(name, rows.get(name, ()), _comments(archive, part), drawn)
    # Libraries that write XLSX often leave the computing to whoever opens it.
    if count := sum(len(_UNCOMPUTED.findall(archive.read(part))) for part in parts.values()):
        if not blocks:
            raise DocumentError(f"it holds only formulas, without their results. {_ADVICE}")
        warnings.append(f"Formulas without a stored result are left out: {count:,}.")
    return Extraction(blocks, " ".join([*warnings, _ADVICE]) if warnings else "")


def _comments(archive: Archive, sheet: str) -> Comments:
    """A thread also has an old-style comment, which mostly tells old programs to upgrade."""
    comments: Comments = {}
    for kind, name in (("comments", "comment"), ("threadedComment", "threadedComment")):
        texts: dict[tuple[int, int], list[str]] = {}
        for part in archive.related(sheet, kind).values():
            for comment in find_all(archive.xml(part), name):
                row, column = coordinate_to_tuple(attribute(comment, "ref").partition(":")[0])
                if (text := find(comment, "text")) is not None:
                    texts.setdefault((row - 1, column - 1), []).append("".join(text.itertext()))
        comments |= {place: " ".join(each) for place, each in texts.items()}
    return comments
