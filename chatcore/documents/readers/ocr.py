"""Text from pictures, where the extra `ocr` is installed."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from chatcore.documents import limits
from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.errors import DocumentError

if TYPE_CHECKING:
    from PIL.Image import Image

ADVICE = (
    "Scanned text needs the extra chatcore[ocr]: "
    "in Chatcore's folder, run .venv/bin/pip install -e '.[ocr]'"
)
CAUTION = "by OCR, which can make mistakes."
LONGEST_SIDE = 2000  # Pixels; the recogniser scales anything larger down.
on_page: list[Callable[[], object]] = []


class _Piece(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    text: str


def is_installed() -> bool:
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


def read_image(data: bytes) -> Extraction:
    from PIL import Image, ImageOps, ImageSequence

    if not is_installed():
        raise DocumentError(f"it is an image, and has no text layer. {ADVICE}")
    Image.MAX_IMAGE_PIXELS = None
    image = Image.open(io.BytesIO(data))
    num_pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if num_pages > limits.MAX_PAGES:
        raise DocumentError(f"it has {num_pages:,} pages, and the limit is {limits.MAX_PAGES:,}.")
    is_paged = num_pages > 1
    blocks = []
    for number, frame in enumerate(ImageSequence.Iterator(image) if is_paged else [image], 1):
        if frame.width * frame.height > limits.MAX_IMAGE_PIXELS:
            raise DocumentError(
                f"it has more than the limit of {limits.MAX_IMAGE_PIXELS:,} pixels."
            )
        # At full size, the copies of a large picture would pass the worker's memory.
        factor = max(1, max(frame.size) // (2 * LONGEST_SIDE))
        upright = ImageOps.exif_transpose(frame).convert("RGBA").reduce(factor)
        paper = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        blocks.append(Block(recognise(paper), place=f"page {number}" if is_paged else ""))
    return Extraction(blocks, f"It was read {CAUTION}")


def recognise(image: Image) -> str:
    for listener in on_page:
        listener()
    found = _engine()(image.convert("RGB"))
    if not found.txts:
        return ""
    pieces = [
        _Piece(box[:, 0].min(), box[:, 1].min(), box[:, 0].max(), box[:, 1].max(), text)
        for box, text in zip(found.boxes, found.txts, strict=True)
    ]
    return "\n".join(line for column in _columns(pieces) for line in _lines(column))


def _columns(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Make two columns between page-wide pieces, if most are long lines that keep to one half."""
    left, right = min(piece.left for piece in pieces), max(piece.right for piece in pieces)
    middle, width = (left + right) / 2, right - left
    halves = [p for p in pieces if not p.left < middle < p.right and p.right - p.left > width / 3]
    if len(halves) < max(6, len(pieces) / 2):
        return [pieces]
    columns: list[list[_Piece]] = [[], []]
    for piece in sorted(pieces, key=lambda piece: piece.top):
        if piece.left < middle < piece.right:
            columns += [[piece], [], []]
        else:
            columns[-2 if piece.right <= middle else -1].append(piece)
    return columns


def _lines(pieces: list[_Piece]) -> list[str]:
    lines: list[list[_Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece.top + piece.bottom):
        if lines and (piece.top + piece.bottom) / 2 < lines[-1][0].bottom:
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [" ".join(piece.text for piece in sorted(line)) for line in lines]


@cache
def _engine() -> Any:  # noqa: ANN401 (from an extra that may be absent)
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})
