"""The documents that one user may read: stored once, read once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from chatcore.accounts.quotas import Quotas
from chatcore.documents import limits
from chatcore.documents.document import Document, Picture, render_page
from chatcore.documents.places import describe, place_at, section_at
from chatcore.errors import NotFoundError, TooLongError
from chatcore.library.cache import DocumentCache, OpenCorpus
from chatcore.library.citations import Citation, CitedEvidence, describe_evidence
from chatcore.library.cleanup import Cleaner
from chatcore.library.rereading import as_stored, moved
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.tags import questions_tag
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Context, Corpus, IndexedDocument
from chatcore.qa.evidence import Evidence
from chatcore.qa.plan import plan_answer
from chatcore.qa.prefill import Prefill
from chatcore.qa.run import start_answer
from chatcore.retrieval.passages import Passage
from chatcore.store.documents import NO_SUCH_DOCUMENT, ListedDocument
from chatcore.store.store import Store
from chatcore.text import well_formed


class Library:
    """Each id is checked against the store before anything in memory is given out."""

    def __init__(
        self,
        owner_id: str,
        llm: LLM,
        store: Store,
        cache: DocumentCache,
        quotas: Quotas,
        cleaner: Cleaner,
        names: Mapping[str, str],
    ) -> None:
        """Citations give the `names` of documents, by id, in place of those that are stored."""
        self.owner_id = owner_id
        self.llm = llm
        self.quotas = quotas
        self._rows = store.documents(owner_id)
        self._changes = store.changes
        self._cache = cache
        self._cleaner = cleaner
        self.names = names

    def add(self, document: Document, in_collection: bool = False) -> str:
        """Store a document, and return its id. Content that is stored already keeps its id and its name."""
        if len(document.text) > limits.MAX_TEXT_CHARACTERS:
            raise TooLongError(
                f"{document.name} has {len(document.text):,} characters, and the limit for "
                f"questions is {limits.MAX_TEXT_CHARACTERS:,}. Split it into several files."
            )
        # The same file's digest changes with its text, so a copy from 0.1.0 is brought up to date.
        for document_id in self._rows.to_read_again(document.name):
            self.get(document_id)
        stored = as_stored(document)
        with self.quotas.locks[self.owner_id]:
            self.quotas.require_storage(self.owner_id, len(document.data) + stored.num_bytes)
            row = self._rows.add(document.digest, document.data, stored, in_collection)
        return row.id

    def describe(self, document_ids: Sequence[str]) -> dict[str, ListedDocument]:
        """Documents that the user may not read are left out."""
        return self._rows.describe(document_ids)

    def all(self) -> list[ListedDocument]:
        """The newest come first. Those in collections, and those that others share, are there too."""
        return self._rows.all_readable()

    def file_size(self, document: ListedDocument) -> int:
        return self._rows.file_size(document.id)

    def get(self, document_id: str) -> Document:
        self._require([document_id])
        return self._cache.to_show(document_id, self._rows)

    def file(self, document_id: str) -> tuple[str, bytes]:
        """Return the file's name, and its content as it was given."""
        return self._require([document_id])[document_id].name, self._rows.read_file(document_id)

    def indexes(self, document_ids: Sequence[str]) -> list[IndexedDocument]:
        return [self._cache.indexed(each, self._rows) for each in self._require(document_ids)]

    def corpus(self, document_ids: Sequence[str]) -> Corpus:
        return self._open(document_ids).corpus

    def prefill(self, document_ids: Sequence[str], only: Context = ()) -> Prefill:
        """Start bringing the documents, or only one context of them, into the KV cache."""
        prefill = self._own_prefill(self._open(document_ids))
        if only:
            prefill.need(only)
        else:
            prefill.start()
        self._changes.tell(self.owner_id)
        return prefill

    def prefill_instead(
        self, previous_ids: Sequence[str], document_ids: Sequence[str], is_still_used: bool
    ) -> None:
        """Start prefilling a chat's new list of documents, and stop that of its last, if unused.

        The store attaches only what the user may read, so the ids are not checked again.
        """
        opened = self._cache.open(tuple(document_ids), self._rows) if document_ids else None
        previous = self._cache.peek(tuple(previous_ids))
        if previous and previous is not opened:
            own = previous.prefills.get(self.owner_id)
            if opened:
                opened.corpus.take_prefixes_from(previous.corpus)
            if own and not is_still_used:
                own.cancel()
            if own and opened:
                self._own_prefill(opened).take_over_from(own)
            # A single document is likely to be opened again, and others may be using the list.
            is_used = is_still_used or previous.prefills.keys() - {self.owner_id}
            if len(previous_ids) > 1 and not is_used:
                self._cache.close(tuple(previous_ids))
        if opened:
            self._own_prefill(opened).start()
        self._changes.tell(self.owner_id)

    def prefill_of(self, document_ids: Sequence[str]) -> Prefill | None:
        """Return the prefill of these documents, if this user has begun one since the start."""
        opened = self._cache.peek(tuple(document_ids))
        return opened.prefills.get(self.owner_id) if opened else None

    def ask(
        self,
        document_ids: Sequence[str],
        text: str,
        options: GenerationOptions,
        job_id: str | None = None,
    ) -> Answer:
        """Start answering a question that is in no chat, from its whole context and not excerpts alone."""
        corpus = self.corpus(document_ids)
        corpus.wait_for_vectors()
        prompter, encoders = self.llm.prompter, self.llm.encoders
        plan = plan_answer(
            well_formed(text), (), corpus, prompter, encoders=encoders, names=self.names
        )
        tag = questions_tag(self.owner_id, job_id, document_ids)
        return start_answer(self.llm, plan, corpus, options, tag)

    def cite(self, passages: Sequence[Passage]) -> list[Citation]:
        """Passages of documents that the user may no longer read are left out."""
        readable = self.describe([passage.document_id for passage in passages])
        citations = []
        for passage in passages:
            document_id, start, end = passage
            if document_id in readable:
                document = self._cache.to_show(document_id, self._rows)
                place, page = describe(document, start, end), place_at(document, start).page
                name, text = self.names.get(document_id, document.name), document.text[start:end]
                section = section_at(document, start)
                citations.append(Citation(passage, name, place, page, text, section))
        return citations

    def load_evidence(self, stored: dict[str, Any]) -> Evidence:
        """Return a stored answer's evidence, with spans that fit its documents' texts of today."""
        evidence = Evidence.from_json(stored)
        readable = self.describe(evidence.document_ids) if evidence.is_of_first_text else ()
        return moved(evidence, {each: self._cache.to_show(each, self._rows) for each in readable})

    def cite_evidence(self, evidence: Evidence) -> CitedEvidence:
        return describe_evidence(self.cite, evidence)

    def picture(self, passage: Passage) -> Picture | None:
        """Render the passage's page, if it is in a PDF."""
        document = self.get(passage.document_id)
        place = place_at(document, passage.start)
        if not place.page:
            return None
        later_pages = (each.start for each in document.places if each.page > place.page)
        before = document.text[place.start : passage.start]
        quote = document.text[passage.start : min([passage.end, *later_pages])]
        return render_page(self._rows.read_file(passage.document_id), place.page, before, quote)

    def share(self, document_id: str, is_shared: bool) -> None:
        """The KV stays as it is: sharing changes only who may name its scope."""
        self._rows.share(document_id, is_shared)
        self._cleaner.forget_withdrawn("The document is shared no longer.")

    def delete(self, document_id: str) -> None:
        """The document's chats keep their messages. Their KV was computed from it, and goes too."""
        with self._cleaner.deleting("The document was deleted."):
            self._rows.delete(document_id)

    def _require(self, document_ids: Sequence[str]) -> dict[str, ListedDocument]:
        readable = self.describe(document_ids)
        if readable.keys() != set(document_ids):
            raise NotFoundError(NO_SUCH_DOCUMENT)
        return readable

    def _open(self, document_ids: Sequence[str]) -> OpenCorpus:
        return self._cache.open(tuple(self._require(document_ids)), self._rows)

    def _own_prefill(self, opened: OpenCorpus) -> Prefill:
        return opened.prefills.setdefault(self.owner_id, Prefill(self.llm, opened.corpus))
