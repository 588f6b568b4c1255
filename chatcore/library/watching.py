"""Keeps a collection in step with a folder, which is only ever read."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import watchfiles

from chatcore.documents.document import read_document
from chatcore.documents.folders import files_in
from chatcore.errors import ChatcoreError, LimitError, NotFoundError, RequestError
from chatcore.library.collections import Collections
from chatcore.store.chats import MAX_DOCUMENTS, MAX_TITLE_CHARACTERS
from chatcore.text import file_name, well_formed

_LOOK_SECONDS = 60  # A folder on the network sends no events.
_log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, folder: Path, collections: Callable[[], Collections]) -> None:
        """`collections` gives the owner's view, which changes with the model."""
        self._folder = folder = folder.resolve()
        self._collections = collections
        self._stopped = threading.Event()
        self._last_problem = ""
        path, name = well_formed(str(folder)), well_formed(folder.name).strip() or "Watched folder"
        known = (it.id for it in collections().search("") if it.is_own and it.folder == path)
        self.collection_id = next(known, "") or collections().create(
            name[:MAX_TITLE_CHARACTERS], path
        )
        self._thread = threading.Thread(target=self._watch, name="folder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def catch_up(self) -> None:
        """Read the files whose size or time has changed, and drop those that have gone."""
        stamps = self._stamps()
        known = {it.name: it.stamp for it in self._collections().members(self.collection_id)}
        if len(known) > 1 and not stamps:  # A disk that is not mounted leaves an empty folder.
            raise RequestError("It is empty just now. If that is meant, delete the collection.")
        if gone := [name for name in known.keys() - stamps.keys() if self._is_gone(name)]:
            # A renamed file must leave first, or its document would keep the old name.
            self._collections().remove(self.collection_id, gone)
        for name, (path, stamp) in stamps.items():
            if known.get(name) != stamp:
                self._require_running()
                read = partial(read_document, path, "", self._require_running)
                try:
                    failure: Exception | None = self._collections().add(
                        self.collection_id, name, read, stamp
                    )
                except LimitError as error:  # A smaller file may still fit.
                    failure = error
                if failure:
                    _log.warning("In %s: %s", self._folder, failure)

    def _is_gone(self, name: str) -> bool:
        """A file in a folder that cannot be listed just now is still there."""
        try:
            os.listdir((self._folder / name).parent)  # noqa: PTH208 (iterdir is lazy)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def _stamps(self) -> dict[str, tuple[Path, str]]:
        names = files_in(self._folder)
        if not self._folder.is_dir():  # A disk that is unplugged must not empty the collection.
            raise RequestError("It is not there just now.")
        if len(names) > MAX_DOCUMENTS:
            raise RequestError(f"It has {len(names):,} files, and the limit is {MAX_DOCUMENTS:,}.")
        stamps = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = (path := self._folder / name).stat()
                # Putting an older copy back, or making a file readable, changes only its ctime.
                stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                stamps[file_name(name)] = path, stamp
        return stamps

    def _watch(self) -> None:
        while self._try_to_catch_up():
            with contextlib.suppress(OSError, RuntimeError):  # It is gone, or too large to watch.
                for _ in watchfiles.watch(
                    self._folder,
                    watch_filter=None,
                    stop_event=self._stopped,
                    rust_timeout=1000 * _LOOK_SECONDS,
                    yield_on_timeout=True,
                    ignore_permission_denied=True,
                ):
                    if not self._try_to_catch_up():
                        return
            self._stopped.wait(_LOOK_SECONDS)

    def _try_to_catch_up(self) -> bool:
        """Return whether to go on watching."""
        try:
            self._require_running()
            self.catch_up()
            self._last_problem = ""
        except (ChatcoreError, OSError) as error:
            if not self._stopped.is_set() and str(error) != self._last_problem:
                _log.warning("The collection is not in step with %s. %s", self._folder, error)
            self._last_problem = str(error)
            return not (self._stopped.is_set() or self._is_deleted())
        return True

    def _is_deleted(self) -> bool:
        try:
            self._collections().get(self.collection_id)
        except ChatcoreError as error:
            return isinstance(error, NotFoundError)
        return False

    def _require_running(self, _step: str = "") -> None:
        if self._stopped.is_set():
            raise RequestError("Chatcore is stopping.")
