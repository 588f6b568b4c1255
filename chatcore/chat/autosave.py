"""Saves answers while they are written, whether or not anyone is watching."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import asdict

from chatcore.errors import StoreError
from chatcore.llm.output_parser import format_stored
from chatcore.qa.answer import Answer
from chatcore.qa.evidence import Evidence
from chatcore.store.database import Database
from chatcore.store.turns import SavedAnswer, save_answers

# A crash loses at most about this much of an answer.
_SAVE_SECONDS = 1.0
_log = logging.getLogger(__name__)


class Autosaver:
    def __init__(self, database: Database, tokenizer: str) -> None:
        self.unsaved: dict[int, Answer] = {}  # An answer stays here until it is stored whole.
        self.error = ""
        self._database = database
        self.tokenizer = tokenizer
        self._saved: dict[int, tuple[str, Evidence | None]] = {}
        self._owners: dict[int, str] = {}
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="saver", daemon=True)
        self._thread.start()

    def watch(self, answer_id: int, answer: Answer, owner_id: str) -> None:
        self._owners[answer_id] = owner_id
        answer.on_change = lambda: self._wake.set() if answer.finish_reason else None
        self.unsaved[answer_id] = answer
        self._wake.set()

    def close(self) -> None:
        for answer in self.unsaved.copy().values():  # Its check may not have ended yet.
            answer.wait(_SAVE_SECONDS)
        self._is_closing = True
        self._wake.set()
        self._thread.join()

    def _serve(self) -> None:
        due = 0.0
        while not self._is_closing:
            self._wake.wait(max(0, due - time.monotonic()) if self.unsaved else None)
            self._wake.clear()
            if is_due := time.monotonic() >= due:
                due = time.monotonic() + _SAVE_SECONDS
            self._save(with_running=is_due)
        self._save(with_running=True)

    def _save(self, with_running: bool) -> None:
        """Answers that have just begun or ended are always saved."""
        answers = {
            answer_id: answer
            for answer_id, answer in self.unsaved.copy().items()
            if with_running or answer.finish_reason or answer_id not in self._saved
        }
        finished = [answer_id for answer_id, answer in answers.items() if answer.finish_reason]
        # In a busy room most are still waiting their turn.
        contents = {
            answer_id: (each.thinking + each.text, each.evidence)
            for answer_id, each in answers.items()
        }
        snapshots = {
            answer_id: snapshot(answer)
            for answer_id, answer in answers.items()
            if answer_id in finished or contents[answer_id] != self._saved.get(answer_id)
        }
        try:
            save_answers(self._database, snapshots, self.tokenizer)
        except StoreError as error:
            if not self.error:
                _log.warning("%s", error)
            self.error = f"The answer is not saved yet. {error}"
            owners = {self._owners[answer_id] for answer_id in finished}
        else:
            self.error = ""
            self._saved |= contents
            owners = {self._owners.pop(answer_id) for answer_id in finished}
            for answer_id in finished:
                del self._saved[answer_id], self.unsaved[answer_id]
        for owner_id in owners:
            self._database.changes.tell(owner_id)


def snapshot(answer: Answer) -> SavedAnswer:
    reason = answer.finish_reason  # Once this is set the rest is final, so it is read first.
    tokens = tuple(answer.tokens) if reason else ()
    evidence = answer.evidence
    return SavedAnswer(
        format_stored(answer.thinking, answer.text),
        reason or "interrupted",
        answer.error,
        asdict(answer.receipt),
        tokens,
        evidence.to_json() if evidence else None,
    )
