"""What the server has acknowledged to one user, and the checks that it still has it.

A thing leaves the ledger before its deletion is sent, since a kill may leave that done or undone.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from stress_browser import Browser
from stress_tally import Fault, Proof, Tally


@dataclass
class Turn:
    has_ended: bool = False  # The page has shown its answer as done.
    answer: str | None = None  # As it was first read after that


@dataclass
class Job:
    num_rows: int
    is_started: bool = False


@dataclass
class Ledger:
    browser: Browser
    word: str
    tally: Tally
    chats: dict[str, dict[str, Turn]] = field(default_factory=dict)  # By id, then by question
    documents: dict[str, bytes] = field(default_factory=dict)  # By name
    jobs: dict[str, Job] = field(default_factory=dict)  # By path
    kept: dict[str, bytes] = field(default_factory=dict)  # Each path's reply must hold its bytes.
    deleted: list[str] = field(default_factory=list)  # Paths that must now be unknown

    async def check(self) -> None:
        for chat_id in list(self.chats):
            await self.check_chat(chat_id)
        await self._check_documents()
        for path in list(self.jobs):
            await self.check_job(path)
        for path, content in list(self.kept.items()):
            if content in (await self._read(path) or b""):
                self.tally.count(Proof.KEPT)
            else:
                self.tally.fault(Fault.LOST, f"{path}, which held {self.kept.pop(path)!r}")
        for path in self.deleted[-3:]:  # A crash could only undo the latest.
            if await self._read(path) is not None:
                self.tally.fault(Fault.UNDELETED, path)

    async def delete(self, path: str) -> None:
        self.kept.pop(path, None)
        await self.browser.call("DELETE", path)
        self.deleted.append(path)

    async def check_chat(self, chat_id: str) -> None:
        if not (turns := self.chats[chat_id]):
            return
        response = await self.browser.call("GET", export_path(chat_id), (200, 404))
        stored = {each["question"]: each for each in response.json().get("turns", ())}
        for question, turn in list(turns.items()):
            found = stored.get(question)
            if not found or (turn.has_ended and found["finish_reason"] == "interrupted"):
                problem = Fault.LOST
            elif found["finish_reason"] == "error":
                problem = Fault.SERVER_ERROR
            elif turn.answer not in (None, found["answer"]):
                problem = Fault.LOST
            else:
                self.tally.count(Proof.MESSAGE)
                if turn.has_ended and turn.answer is None:
                    turn.answer = found["answer"]
                    self.count_answer(found["answer"])
                continue
            self.tally.fault(problem, f"{question!r} was {turns.pop(question)}, and is {found}")

    def count_answer(self, text: str) -> None:
        self.tally.count("answers read to their end")
        self.tally.count(Proof.OWN_WORD, self.word in text.lower())

    async def check_job(self, path: str) -> str:
        """Returns its state. A job that is under way must have the right rows so far."""
        response = await self.browser.call("GET", f"{path}/progress", (200, 404))
        job, state = self.jobs[path], response.json().get("state", "unknown")
        if state == "failed" and "another model" in response.text:
            await self.browser.call("POST", path, (303,), data={"action": "resume"})
            self.tally.count("jobs that a change of model stopped")
        elif state == "unknown" or (job.is_started and state not in ("running", "done")):
            self.tally.fault(Fault.LOST, f"{path} was {self.jobs.pop(path)}: {response.text}")
        elif job.is_started:
            rows = (await self.browser.call("GET", f"{path}/results?form=json")).json()
            numbers = [int(row["number"]) for row in rows if not row.get("error")]
            if numbers != list(range(job.num_rows if state == "done" else len(rows))):
                self.tally.fault(Fault.WRONG_ROWS, f"{path} was {self.jobs.pop(path)}: {rows}")
            elif state == "done":
                self.tally.count(Proof.JOB)
        return state

    async def _check_documents(self) -> None:
        ids = await self.browser.listed("delete-document") if self.documents else {}
        for name, content in list(self.documents.items()):
            if name in ids and await self._read(f"/page/documents/{ids[name]}") == content:
                self.tally.count(Proof.DOCUMENT)
            else:
                self.tally.fault(Fault.LOST, f"the document {name}")
                del self.documents[name]

    async def _read(self, path: str) -> bytes | None:
        response = await self.browser.call("GET", path, (200, 404))
        return response.content if response.is_success else None


def export_path(chat_id: str) -> str:
    return f"/page/chats/{chat_id}/export?form=json"
