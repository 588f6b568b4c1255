"""Answers each row's question about some documents, with its sources."""

from __future__ import annotations

from chatcore.errors import JobError, NotFoundError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.task import Result
from chatcore.library.citations import Citation
from chatcore.library.library import Library
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.answer import Answer


class Questions:
    def __init__(self, document_ids: list[str], max_tokens: int) -> None:
        self._document_ids = document_ids
        self._max_tokens = max_tokens
        self.columns = ["answer", "finish_reason", "supported", "sources", "false_quotes", "given"]
        self.settings: object = ["ask", document_ids, max_tokens]

    def prepare(self, calls: Calls) -> None:
        calls.library.corpus(self._document_ids)

    def run(self, calls: Calls, text: str) -> Result:
        library, options = calls.library, calls.options(GenerationOptions(self._max_tokens))
        try:
            answer = library.ask(self._document_ids, text, options, calls.job_id)
        except NotFoundError as error:  # Every further row would fail too.
            raise JobError(str(error)) from error
        return describe_answer(library, calls.wait(answer))


def describe_answer(library: Library, answer: Answer) -> Result:
    if answer.error or not (evidence := answer.evidence):
        raise RequestError(answer.error)
    cited = library.cite_evidence(evidence)
    return {
        "answer": answer.text,
        "finish_reason": answer.finish_reason,
        "supported": bool(evidence.is_supported),
        "sources": [
            _span(each)
            | {"text": each.text, "cited_at": [end for end, it in cited.marks if it == number]}
            for number, each in enumerate(cited.sources, 1)
        ],
        "false_quotes": list(evidence.false_quotes),
        "given": [_span(each) for each in cited.given]
        + [_span(each) | {"note": note} for each, note in cited.notes],
    }


def _span(citation: Citation) -> dict[str, object]:
    _, start, end = citation.passage
    place = {"place": citation.place, "page": citation.page or None}
    return {"file": citation.name, **place, "start": start, "end": end}
