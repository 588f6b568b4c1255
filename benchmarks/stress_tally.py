"""What a stress run has counted, and whether it has passed."""

from __future__ import annotations

import sys
from collections import Counter
from enum import Enum


class Fault(Enum):
    """None of these may happen."""

    SERVER_ERROR = "5xx, failed events and failed answers"
    WRONG_REPLY = "other wrong replies, and broken connections"
    TRACEBACK = "tracebacks in the server's log"
    HANG = "waits that never ended"
    FOREIGN_WORD = "replies with another user's code word"
    LOST = "acknowledged things lost or changed"
    UNDELETED = "deleted things still there"
    WRONG_ROWS = "jobs with wrong rows"
    DAMAGE = "failed checks of the database"
    BLOCK = "leaked blocks"
    THREAD = "leaked threads and processes"
    DESCRIPTOR = "leaked descriptors"
    FILE = "stray files"
    MEMORY = "growth of memory past the limit"


class Proof(Enum):
    """Each must happen, or a run without faults would show nothing."""

    OWN_WORD = "answers with the user's own code word"
    PREEMPTION = "requests pushed out of the pool"
    MESSAGE = "checks that found an acknowledged question"
    DOCUMENT = "checks that found an acknowledged document"
    KEPT = "checks that found a file or a response"
    TOOL = "valid calls of a tool"
    JOB = "checks that found a finished job's rows right"


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str | Proof | Fault] = Counter()

    def count(self, what: str | Proof, number: int = 1) -> None:
        self.counts[what] += number

    def fault(self, fault: Fault, detail: str, number: int = 1) -> None:
        self.counts[fault] += number
        print(f"FAULT ({fault.value}): {detail}", file=sys.stderr, flush=True)

    @property
    def has_passed(self) -> bool:
        return all(map(self._holds, [*Proof, *Fault]))

    def table(self) -> str:
        plain = sorted(name for name in self.counts if isinstance(name, str))
        lines = [f"{name:<48}{self.counts[name]:>9,}" for name in plain]
        for kind, rule in ((Proof, "some"), (Fault, "none")):
            lines.append("")
            for each in kind:
                verdict = "ok" if self._holds(each) else f"FAILED: there must be {rule}"
                lines.append(f"{each.value:<48}{self.counts[each]:>9,}  {verdict}")
        return "\n".join(lines)

    def _holds(self, condition: Proof | Fault) -> bool:
        return bool(self.counts[condition]) == isinstance(condition, Proof)
