"""Jupyter notebooks: each cell, and what it printed. Pictures are left out."""

from __future__ import annotations

import json
from typing import Any

from chatcore.documents.readers.blocks import Block
from chatcore.documents.readers.html import html_blocks
from chatcore.documents.readers.plain_text import text_blocks


def notebook_blocks(text: str) -> list[Block] | None:
    """None means that the text is some other JSON."""
    try:
        notebook = json.loads(text)
    except ValueError:
        return None
    if not (isinstance(notebook, dict) and "nbformat" in notebook and "cells" in notebook):
        return None
    blocks = []
    for number, cell in enumerate(notebook["cells"], 1):
        source = "".join(cell.get("source", ""))
        is_markdown = cell.get("cell_type") == "markdown"
        found = text_blocks(source, may_be_markdown=True) if is_markdown else [Block(source)]
        found += [block for output in cell.get("outputs", ()) for block in _output(output)]
        blocks += [Block("", place=f"cell {number}"), *(b._replace(place="") for b in found)]
    return blocks


def _output(output: dict[str, Any]) -> list[Block]:
    data = output.get("data", {})
    shown = html_blocks("".join(data.get("text/html", "")), has_title=False)
    if any(block.text for block in shown):
        return shown
    if "ename" in output:
        return [Block(f"Error: {output['ename']}: {output.get('evalue', '')}")]
    text = "".join(output.get("text") or data.get("text/markdown") or data.get("text/plain", ""))
    # A picture's text only names its class, as in <Figure size 640x480>.
    is_picture = any(kind.startswith("image/") for kind in data)
    return [Block(f"Output: {text}")] if text.strip() and not is_picture else []
