"""Pictures of pages, which are read by OCR."""

from __future__ import annotations

import io

from PIL import Image, ImageOps, ImageSequence

from chatcore.documents import limits
from chatcore.documents.readers import ocr
from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.documents.readers.layout.page import Page, arrange
from chatcore.documents.readers.layout.reading import read_pages
from chatcore.documents.readers.scans import Scans
from chatcore.errors import DocumentError


def read_image(data: bytes) -> Extraction:
    if not ocr.is_installed():
        raise DocumentError(f"it is an image, and has no text layer. {ocr.ADVICE}")
    Image.MAX_IMAGE_PIXELS = None
    image = Image.open(io.BytesIO(data))
    num_pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if num_pages > limits.MAX_PAGES:
        raise DocumentError(f"it has {num_pages:,} pages, and the limit is {limits.MAX_PAGES:,}.")
    is_paged, scans, pages, is_illegible = num_pages > 1, Scans(num_pages), [], False
    for number, frame in enumerate(ImageSequence.Iterator(image) if is_paged else [image], 1):
        scans.note(scan := scans.recognise(_on_paper(frame), number), number)
        scans.unread += [] if scan.lines else [number]
        is_illegible |= scan.has_illegible_lines
        pages.append(Page(arrange(scan.lines, []), scan.height, []))
    if not any(page.items for page in pages):
        raise scans.refusal() if is_illegible else DocumentError("OCR finds no text in the image.")
    blocks = []
    for number, found in enumerate(read_pages(pages, []), 1):
        blocks += [Block("", place=f"page {number}" if is_paged else ""), *found]
    return Extraction(blocks, scans.warning())


def _on_paper(frame: Image.Image) -> Image.Image:
    if frame.width * frame.height > limits.MAX_IMAGE_PIXELS:
        raise DocumentError(f"it has more than the limit of {limits.MAX_IMAGE_PIXELS:,} pixels.")
    # At full size, the copies of a large picture would pass the worker's memory.
    factor = max(1, max(frame.size) // (2 * ocr.LONGEST_SIDE))
    upright = ImageOps.exif_transpose(frame).convert("RGBA").reduce(factor)
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
