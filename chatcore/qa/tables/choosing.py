"""Decides whether a question is computed, on which table, and how."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial

from chatcore.documents.document import Document
from chatcore.documents.places import row_at
from chatcore.documents.table import Table
from chatcore.qa.corpus import Corpus
from chatcore.qa.tables.calculation import Calculation
from chatcore.qa.tables.figures import years_in
from chatcore.qa.tables.formula import plan_formula
from chatcore.qa.tables.query import TableQuery
from chatcore.qa.tables.wording import EITHER, HOW_OFTEN, is_mostly_about
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.retrieval.terms import terms_of

_MAX_STATEMENT_ROWS = 80
_LEAST_SCORE = 0.75
_MOST_NOTE_CHARACTERS = 1000  # A title, an address and some notes around a table are no prose.
_TOTALS = frozenset(terms_of("total subtotal grand sum"))
_CUE = re.compile(
    r"\b(?:total|sum|combined|(?:al)?together|average|mean|median|differ\w*|change\w*|increase\w*"
    r"|decrease\w*|gr[oe]w\w*|decline\w*|r[io]se|f[ae]ll|drop\w*|ratio|proportion|per ?cent\w*|share"
    r"|fraction|how many|how much|number of|count|list|which|show|per|each|by|top|max\w*|min\w*"
    r"|\w{2,}est|most|least|first|last)\b|%"
    rf"|{HOW_OFTEN}|{EITHER}",
    re.IGNORECASE,
)
_WANTS_WORDS = re.compile(
    r"^\W*(?:and |but )?(?:why|explain|describe|how (?:is|are|was|were)\b.*ed\b)"
    r"|\b(?:caused?|reasons?|responsible|led to|due to|consists? of|defined?)\b|\bwhat do(?:es)? .* mean\b",
    re.IGNORECASE,
)
_COUNT_ABOVE = re.compile(
    r"\b(?:(?:more|less|greater|fewer|higher|lower) than|above|below|over|exceed\w*) \W?\d", re.I
)


def plan_calculation(
    corpus: Corpus, index: Index, query: Query, excerpts: Sequence[Passage], computes: bool
) -> Calculation | None:
    """`computes` says that the question's meaning, or the turn before it, calls for computing."""
    if _WANTS_WORDS.search(query.own_text) or not (computes or _CUE.search(query.text)):
        return None
    found = [row_at(corpus.documents[key], start) for key, start, _ in excerpts]
    if not (best := _best_table(index, query, [each and each[0] for each in found])):
        return None
    key, table = best
    if len(table.rows) <= _MAX_STATEMENT_ROWS and not _COUNT_ABOVE.search(query.text):
        labels = [table.cells(row)[0] for row in range(len(table.rows))]
        is_labelled = len({each for each in labels if each[:1].isalpha()}) > 0.8 * len(labels)
        # A column of names, such as "Customer", makes records of rows that the question does not name.
        subject = set(terms_of(table.headers[0])) if table.headers[0][:1].isalpha() else set()
        named = set(terms_of(" ".join(labels))).intersection(query.weights) - subject
        is_statement = _is_statement(table) and (named or not subject)
        if is_statement or (is_labelled and _names_a_row(table, query)):
            rows = [each[1] for each in found if each and each[0] is table]
            return plan_formula(key, table, _as_meant(query, labels), rows, computes)
    # In a report most questions are about the prose, and share words with a table's caption too.
    is_amid_prose = _is_amid_prose(corpus.documents[key])
    is_found_first = bool(found and found[0] and found[0][0] is table)
    if is_amid_prose and not (is_found_first or is_mostly_about(query.text, table.headers)):
        return None
    return TableQuery(key, partial(corpus.columns_of, key, table), query, is_amid_prose)


def _is_amid_prose(document: Document) -> bool:
    in_tables = sum(each.row_ends[-1] - each.start for each in document.tables if each.rows)
    return len(document.text) - in_tables > max(in_tables, _MOST_NOTE_CHARACTERS)


def _names_a_row(table: Table, query: Query) -> bool:
    labels = (set(terms_of(table.cells(row)[0])) for row in range(len(table.rows)))
    return any(each - _TOTALS and each <= query.weights.keys() for each in labels)


def _as_meant(query: Query, labels: list[str]) -> str:
    """In "And in 2021?" or "And costs?", the new years or rows take the place of the earlier ones."""
    names = set(terms_of(" ".join(labels))) - _TOTALS
    meant, *follow_ups = re.split(r"(?<=\?) ", query.text.removesuffix(query.own_text).strip())
    for each in [*follow_ups, query.own_text]:
        if years_in(each):
            meant = re.sub(r"\b(?:19|20)\d\d\b", "", meant)
        if names.intersection(terms_of(each)):
            meant = " ".join(word for word in meant.split() if names.isdisjoint(terms_of(word)))
        meant = f"{meant} {each}".strip()
    return meant


def _best_table(index: Index, query: Query, found: list[Table | None]) -> tuple[str, Table] | None:
    """A table counts if the search found its rows, the question names its columns, or it is all there is."""
    scores = []
    for key, each in index.documents.items():
        spans = [span for span in index.spans if span.document_id == key]
        for table in (table for table in each.document.tables if table.rows):
            start, end = table.start, table.row_ends[-1]
            if spans and not any(span.start < end and start < span.end for span in spans):
                continue
            named = set(terms_of(" ".join([table.caption, *table.headers]))) | each.name_terms
            score = sum(query.weights.get(term, 0) for term in named if not term.isdigit()) / 2
            score += is_mostly_about(query.text, table.headers)
            score += len(table.rows) <= _MAX_STATEMENT_ROWS and _names_a_row(table, query)
            score += sum(1 / math.sqrt(rank) for rank, it in enumerate(found, 1) if it is table)
            score += (end - start) / len(each.document.text) / len(index.documents)
            scores.append((score, key, table))
    best = max(scores, key=lambda each: each[0], default=None)
    return best[1:] if best and best[0] >= _LEAST_SCORE else None


def _is_statement(table: Table) -> bool:
    """A statement's rows are unlike items, such as sales and costs, which must not be added up blindly."""
    rows = [table.cells(row) for row in range(len(table.rows))]
    has_subheadings = (
        any(cells[0] and not any(cells[1:]) for cells in rows) and len(table.headers) > 1
    )
    has_periods = sum(bool(years_in(cell)) for cell in table.headers) > 0
    return has_periods or has_subheadings or not any(table.headers[:1])
