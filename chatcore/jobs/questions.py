"""Answers each row's question about some documents, with its sources."""

from __future__ import annotations

from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.basis import explain
from chatcore.chat.library import Citation, Library
from chatcore.chat.reply import Reply
from chatcore.errors import JobError, NotFoundError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.task import Result
from chatcore.settings import DEFAULT_MAX_TOKENS


class Questions:
    def __init__(self, document_ids: list[str], max_tokens: int = DEFAULT_MAX_TOKENS) -> None:
        self._document_ids = document_ids
        self._max_tokens = max_tokens
        self.columns = ["answer", "finish_reason", "supported", "sources", "false_quotes", "given"]
        self.settings = ["ask", document_ids, max_tokens]

    def prepare(self, calls: Calls) -> None:
        calls.chats.library.corpus(self._document_ids)

    def run(self, calls: Calls, text: str) -> Result:
        library, options = calls.chats.library, calls.options(AnswerOptions(self._max_tokens))
        try:
            reply = library.ask(self._document_ids, text, options, calls.job_id)
        except NotFoundError as error:  # Every further row would fail too.
            raise JobError(str(error)) from error
        return describe_reply(library, calls.wait(reply))


def describe_reply(library: Library, reply: Reply) -> Result:
    if reply.error or not (grounding := reply.grounding):
        raise RequestError(reply.error)
    basis = explain(library, grounding)
    return {
        "answer": reply.text,
        "finish_reason": reply.finish_reason,
        "supported": bool(grounding.is_supported),
        "sources": [_span(each) | {"text": each.text} for each in basis.sources],
        "false_quotes": list(grounding.false_quotes),
        "given": [_span(each) for each in basis.given]
        + [_span(each) | {"note": note} for each, note in basis.notes],
    }


def _span(citation: Citation) -> dict[str, object]:
    _, start, end = citation.passage
    place = {"place": citation.place, "page": citation.page or None}
    return {"file": citation.name, **place, "start": start, "end": end}
