"""A chat's documents, ready to be asked: searchable, and laid out in prompts that fit."""

from __future__ import annotations

import threading

from cachetools import LRUCache

from chatcore.documents.document import Document
from chatcore.documents.table import Table
from chatcore.errors import TooLongError
from chatcore.llm.prompter import Prompter
from chatcore.qa.prompts import DocumentPrefix, example_tokens
from chatcore.qa.tables.columns import Columns
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.search import DocumentIndex, Index
from chatcore.retrieval.sections import cut_sections

# A context is what one prompt starts with: whole documents, or one section.
Context = tuple[Passage, ...]
_MIN_SECTION_TOKENS = 32
_MAX_PREFIXES = 32
MAX_AWAITED_PASSAGES = 2000


class IndexedDocument:
    """All the work on a document that is the same in whichever corpus it stands."""

    def __init__(self, prompter: Prompter, document_id: str, document: Document) -> None:
        wrapping = len(DocumentPrefix(prompter, "", "").tokens)
        whole, section = prompter.section_sizes
        if section - wrapping < _MIN_SECTION_TOKENS:
            raise TooLongError(
                f"A prompt can have {prompter.limits.max_tokens} tokens, which leaves no room for a "
                "document. Give the KV pool more with --kv-memory, or choose another model."
            )
        cuts = cut_sections(
            document, prompter.tokenizer.count, whole - wrapping, section - wrapping
        )
        self.document = document
        self.index = DocumentIndex(document_id, document)
        self.columns: dict[int, Columns] = {}  # The keys are the tables' starts.
        # Each section is mapped to nearly the number of tokens that it takes in a prompt.
        self.sections = {
            Passage(document_id, start, end): wrapping
            + count
            + example_tokens(prompter, end - start)
            for start, end, count in cuts
        }


class Corpus:
    def __init__(self, prompter: Prompter, indexed: dict[str, IndexedDocument]) -> None:
        self.documents = {key: each.document for key, each in indexed.items()}
        self.index = Index(each.index for each in indexed.values())
        self.contexts = _lay_out(indexed, prompter.section_sizes.whole)
        self._prompter = prompter
        self._indexed = indexed  # Other corpora can use these for as long as one holds them.
        self._prefixes: LRUCache[Context, DocumentPrefix] = LRUCache(_MAX_PREFIXES)
        self._lock = threading.Lock()

    def stands_for_files(self, term: str) -> bool:
        """Whether a word says what the files are, as `lease` does if it is in their names or most texts."""
        documents = self.index.documents.values()
        in_texts = sum(term in each.term_ids for each in documents)
        return sum(term in each.name_terms for each in documents) > 1 or in_texts > max(
            2, 0.8 * len(documents)
        )

    def wait_for_vectors(self) -> None:
        """Wait for the passages' vectors, so that results repeat, unless that would take minutes."""
        pending = [each for each in self.index.documents.values() if not each.is_embedded.is_set()]
        if sum(len(each.passages) for each in pending) <= MAX_AWAITED_PASSAGES:
            for each in pending:
                each.is_embedded.wait()

    def columns_of(self, document_id: str, table: Table) -> Columns:
        kept = self._indexed[document_id].columns
        if table.start not in kept:
            kept[table.start] = Columns(table)
        return kept[table.start]

    def context_of(self, passage: Passage) -> Context:
        """An empty span that was carried over from an earlier text may lie at the very end."""
        start = min(passage.start, len(self.documents[passage.document_id].text) - 1)
        return next(
            context
            for context in self.contexts
            for part in context
            if part.document_id == passage.document_id and part.start <= start < part.end
        )

    def prefix(self, context: Context) -> DocumentPrefix:
        """Build the context's prefix, going on from the longest start of it that is at hand."""
        with self._lock:
            lengths = range(len(context), 0, -1)
            known = next((length for length in lengths if context[:length] in self._prefixes), 0)
            prefix = self._prefixes.get(context[:known])
        for part in context[known:]:
            text = self.index.text(part).strip("\n")
            prefix = DocumentPrefix(self._prompter, part.document_id, text, prefix)
        assert prefix
        with self._lock:
            self._prefixes.pop(context[:known], None)
            self._prefixes[context] = prefix
        return prefix

    def take_prefixes_from(self, previous: Corpus) -> None:
        """Keep what was built for a chat's earlier documents, so that one more costs only itself."""
        with previous._lock:
            prefixes = list(previous._prefixes.items())
        with self._lock:
            self._prefixes.update(
                (context, prefix)
                for context, prefix in prefixes
                if all(part.document_id in self.documents for part in context)
            )


def _lay_out(indexed: dict[str, IndexedDocument], limit: int) -> dict[Context, int]:
    """Short documents follow each other in their order, so a new one leaves the others cached."""
    chains: list[list[Passage]] = []
    sizes: list[int] = []
    open_chain = None
    for document in indexed.values():
        is_short = len(document.sections) == 1
        for section, size in document.sections.items():
            if is_short and open_chain is not None and sizes[open_chain] + size <= limit:
                # It moves behind the sections of any long document that came in between.
                chains.append(chains.pop(open_chain))
                chains[-1].append(section)
                sizes.append(sizes.pop(open_chain) + size)
            else:
                chains.append([section])
                sizes.append(size)
            open_chain = len(chains) - 1 if is_short else open_chain
    return dict(zip(map(tuple, chains), sizes, strict=True))
