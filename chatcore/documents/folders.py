"""Lists and reads the documents in a folder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from chatcore.documents.document import Document
from chatcore.errors import DocumentError
from chatcore.text import well_formed

MAX_FOLDER_FILES = 10_000


def files_in(folder: Path) -> list[str]:
    """Return the paths below the folder, in order, without hidden files and Office's lock files."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (it for it in names if not any(part.startswith((".", "~$")) for part in it.parts))
    return sorted(name.as_posix() for name in shown)


def read_folder(
    folder: Path,
    read: Callable[[Path], Document],
    leave_out: Callable[[Path], bool] = lambda _: False,
) -> tuple[list[Document], list[str]]:
    """Return its documents, named by their paths in it, and a message for each file that is left out."""
    names = [name for name in files_in(folder) if not leave_out(folder / name)]
    if len(names) > MAX_FOLDER_FILES:
        raise DocumentError(
            f"{folder} has {len(names):,} files, and the limit is {MAX_FOLDER_FILES:,}."
        )
    documents: dict[str, Document] = {}
    problems = []
    for name in names:
        try:
            document = replace(read(folder / name), name=well_formed(name))
        except DocumentError as error:
            problems.append(f"{error} It is left out.")
            continue
        if (first := documents.setdefault(document.digest, document)) is not document:
            problems.append(f"{document.name} is the same as {first.name}, and counts as that.")
    if not documents:
        raise DocumentError(
            " ".join([f"There is no file in {folder} that can be read.", *problems[:3]])
        )
    return list(documents.values()), problems
