"""Takes files that the database does not list back into the library."""

from __future__ import annotations

from pathlib import Path

import filetype

from chatcore.documents.document import parse_document
from chatcore.library.rereading import as_stored
from chatcore.store.store import Store
from chatcore.text import one_line

_NAME_CHARACTERS = 50


def recover_document(store: Store, document_id: str, path: Path) -> str:
    """Give it to the admin, unshared, and return its new name. Raises DocumentError if unreadable.

    Its name and its owner were in the database, so it is named after its first words.
    """
    with store.database.reporting_errors():
        document = parse_document(document_id, path.read_bytes())
    first_line = document.text.lstrip("# \n")[:_NAME_CHARACTERS].partition("\n")[0]
    words = one_line(first_line).rstrip(".")
    name = f"Recovered - {words}.{filetype.guess_extension(document.data) or 'txt'}"
    stored = as_stored(document)._replace(name=name)
    store.documents().adopt(document_id, document.digest, stored)
    return name
