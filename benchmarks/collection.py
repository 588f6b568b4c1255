"""A collection of many short files: adding them, opening a chat on all, and following a folder."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from chatcore.app.app import App
from chatcore.library.watching import Watcher
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.settings import SMALL_MODEL, Settings
from chatcore.store.store import Store
from chatcore_ui.web.following import Shown, Tab

Result = TypeVar("Result")


def timed(name: str, action: Callable[[], Result]) -> Result:
    started, result = time.perf_counter(), action()
    print(f"{name}: {time.perf_counter() - started:.2f} s", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("article", type=Path, help="Each file gets one of its paragraphs.")
    parser.add_argument("--files", type=int, default=1000)
    args = parser.parse_args()
    paragraphs = args.article.read_text("utf-8").split("\n\n")
    with (
        tempfile.TemporaryDirectory() as data,
        tempfile.TemporaryDirectory() as folder,
        closing(Store(Path(data))) as store,
        closing(App(LLM(Settings(Path(data), SMALL_MODEL)), store)) as app,
    ):
        for number in range(args.files):
            text = f"Note {number}. {paragraphs[number % len(paragraphs)]}"
            Path(folder, f"{number}.txt").write_text(text, "utf-8")
        chats = app.chats()
        watcher = Watcher(Path(folder), lambda: chats.collections)
        key = watcher.collection_id
        timed("read them all", watcher.catch_up)
        timed("look at the unchanged folder", watcher.catch_up)
        timed("search their texts", lambda: chats.collections.members(key, "note 77"))
        chat_id = timed("start a chat on all", lambda: chats.start_about_collection(key))
        timed("show it", Tab(app, chats.owner_id, None, Shown(chat=chat_id)).load)
        timed(
            "ask, to the first word",
            lambda: chats.ask(chat_id, "What is note 77?", GenerationOptions(1)).wait(),
        )
        timed(
            "tick one out",
            lambda: chats.change_documents(
                chat_id, removed=[str(chats.collections.members(key)[0].document_id)]
            ),
        )
        Path(folder, "1.txt").write_text("Changed.")
        timed("follow one change", watcher.catch_up)
        timed("delete it", lambda: chats.collections.delete(key))


if __name__ == "__main__":
    main()
