"""Reads a document that 0.1.0 stored again, and keeps its old answers' passages at their words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from chatcore.documents import limits
from chatcore.documents.document import Document, parse_document
from chatcore.documents.moves import find_moves, move_span
from chatcore.documents.readers import ocr
from chatcore.errors import DocumentError, ReaderError
from chatcore.qa.evidence import Evidence
from chatcore.retrieval.passages import Passage
from chatcore.store.documents import DocumentStore, StoredDocument


def as_stored(document: Document) -> StoredDocument:
    places = list(document.places)
    return StoredDocument(
        document.name, document.warning, document.text, places, document.structure
    )


def read_again(document_id: str, old: StoredDocument, rows: DocumentStore) -> StoredDocument:
    """Parse the kept file again and store its text. If it cannot be read, the old text is final."""
    try:
        if ocr.CAUTION in old.warning and not ocr.is_installed():
            raise DocumentError("it needs OCR, which is no longer installed.")
        new = parse_document(old.name, rows.read_file(document_id))
        if len(new.text) > limits.MAX_TEXT_CHARACTERS:
            raise DocumentError("its text would be past the limit.")
    except ReaderError:  # That is no fault of the file, so the next use tries again.
        raise
    except DocumentError as error:
        warning = f"{old.warning} It keeps the text that an earlier release read. {error}".strip()
        return rows.replace_text(document_id, None, old._replace(warning=warning, structure={}))
    moves = list(find_moves(old.text, new.text))
    stored = as_stored(new)._replace(name=old.name, moves=moves)
    return rows.replace_text(document_id, new.digest, stored)


def moved(evidence: Evidence, documents: Mapping[str, Document]) -> Evidence:
    """Return the evidence with spans of today's texts, as far as those are in `documents`."""

    def move(passages: tuple[Passage, ...]) -> tuple[Passage, ...]:
        return tuple(
            Passage(key, *move_span(documents[key].moves if key in documents else (), start, end))
            for key, start, end in passages
        )

    if not evidence.is_of_first_text:
        return evidence
    return replace(
        evidence,
        given=move(evidence.given),
        excerpts=move(evidence.excerpts),
        sources=move(evidence.sources),
        sections=tuple(map(move, evidence.sections)),
        is_of_first_text=False,
    )
