"""Files on their way from a tab into its chat."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from chatcore.chat.chats import Chats
from chatcore.documents.document import parse_document, read_document
from chatcore.errors import DocumentError, PasswordError

_MAX_LOCKED = 8


class Uploads:
    def __init__(self, chats: Chats) -> None:
        self._running: dict[Future[None], str] = {}  # With their chats
        self._chats = chats
        self._threads = ThreadPoolExecutor(thread_name_prefix="upload")
        self._stored: dict[Path, str] = {}  # The document that each became
        self._locked: dict[str, tuple[str, bytes]] = {}  # By chat, the file that awaits a password

    def start(self, chat_id: str, path: Path) -> Future[None]:
        future = self._threads.submit(self._attach, chat_id, path)
        self._running[future] = chat_id
        future.add_done_callback(self._running.pop)
        return future

    def running(self, chat_id: str) -> list[Future[None]]:
        return [future for future, chat in self._running.copy().items() if chat == chat_id]

    def unlock(self, chat_id: str, password: str) -> None:
        if chat_id not in self._locked:
            raise DocumentError("No file is waiting for a password. Add it again.")
        document = parse_document(*self._locked[chat_id], password)
        self._locked.pop(chat_id, None)
        self._chats.attach(chat_id, self._chats.library.add(document))

    def _attach(self, chat_id: str, path: Path) -> None:
        """Removes Gradio's copy, which deleting the document would miss."""
        try:
            self._stored[path] = self._chats.library.add(read_document(path))
        except PasswordError:
            self._locked[chat_id] = path.name, path.read_bytes()
            if len(self._locked) > _MAX_LOCKED:
                del self._locked[next(iter(self._locked))]
            raise
        except DocumentError:
            # Two tabs that send the same file get the same path, and the other may have been first.
            if path.exists() or path not in self._stored:
                raise
        finally:
            path.unlink(missing_ok=True)
        self._chats.attach(chat_id, self._stored[path])
