"""Tells what kind of request a message is: by patterns in English, and by meaning in any language."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np

from chatcore.llm.encoders import Encoders, Vectors, similarities
from chatcore.retrieval.scope import MAX_READ_CHARACTERS
from chatcore.retrieval.terms import terms_of

# A summary condenses a whole text, a quiz gathers from all its parts, and a translation transforms
# each of them. A rework changes the last answer, or a text that the request itself holds.
Kind = Literal["question", "courtesy", "rework", "summary", "gather", "transform"]
WHOLE_KINDS: tuple[Kind, ...] = ("summary", "gather", "transform")

_RIDGE = 0.3
_LEAST_SCORE = 0.5
_LEAST_COSINE = 0.6  # A message that is like no example is a question, whatever its score.
_MAX_COURTESY_CHARACTERS = 100
_POLITE = (
    r"^\W*(?:(?:please|now|ok|okay|and|then|(?:can|could|would|will) you|i|i'd|like|to|need|want|help"
    r"|give|write|make|create|provide|me|us|an?|the|some|\d+|short|brief|briefly|quick|quickly|just),? )*"
)
_TEXT = r"(?:document|doc|text|file|pdf|article|paper|book|report|presentation|page|letter|story)s?"
_WHOLE = rf"(?:(?:the|this|these|that|my) )?(?:whole |entire )?(?:it|this|{_TEXT})\b"
_SUMMARY = re.compile(
    rf"(?:{_POLITE}|[.!] (?:please )?|\b(?:read|take) {_WHOLE} and )"
    r"(?:summari[sz]e|sum (?:it |this )?up\b|tl;?dr\b)"
    rf"|{_POLITE}(?:summary|overview|outline|synopsis)\b(?! judge?ment)"
    rf"|(?:{_POLITE}|\b(?:are|list) (?:the|its) )(?:main|key) (?:points|ideas|topics|themes|takeaways)\b"
    rf"(?! of (?!{_WHOLE}))|\bwhat(?:'s| is| are) {_WHOLE}(?: all)? about(?:\W*$|[?,.] )"
    r"|^\W*(?:bitte )?(?:zusammenfass|fasse?\b.*\bzusammen\b)|^\W*(?:résume|riassu|resum(?:en|ir|o)\b)"
    r"|\bresume (?:el|la|este|esta)\b|резюмир|перескаж|краткое содержание|لخص|ملخص"
    r"|总结|總結|摘要(?!的)|概括|要約|まとめて|요약",
    re.IGNORECASE,
)
_PART = re.compile(
    r"\b(?:summari[sz]e|summary of|overview of) "
    rf"(?:what|how|why|who|(?:chapter|section) \d|(?!{_WHOLE})the (?!main|key)\w+ \w+\W*$)"
    rf"|\b(?:points|ideas|topics|themes|takeaways) (?:about|regarding|on) (?!{_WHOLE})\w",
    re.IGNORECASE,
)
_CHANGE = r"(?:translate|proofread|rewrite|rephrase|reword|simplify|shorten)"
_PATTERNS: dict[Kind, re.Pattern[str]] = {
    "courtesy": re.compile(
        r"^\W*(?:(?:thanks|thank you|very much|a lot|hello|hi|ok|okay|great|bye)\b\W*)+$", re.I
    ),
    "transform": re.compile(
        rf"{_POLITE}{_CHANGE} (?:(?:the|this|my) )?(?:whole |entire )?(?:{_TEXT}|everything)\b(?!.*:.)",
        re.IGNORECASE | re.DOTALL,
    ),
    "rework": re.compile(
        rf"{_POLITE}(?:{_CHANGE}\b(?! (?:my|our)\b)|(?:make|say|put|turn) (?:it|that|this|your answer)\b"
        r"|(?:shorter|simpler|more briefly)\W*(?:please\W*)?$)",
        re.IGNORECASE,
    ),
    "gather": re.compile(
        rf"{_POLITE}(?:(?:quiz|test) (?:me|us)\b|quiz\b|flash ?cards|study guide|glossary"
        r"|(?:(?!have)\w+[ -]){0,2}questions (?:on|about|from)\b"
        rf"|(?:list|find|extract) (?:all|every)\b.* (?:mentioned|(?:in|from) {_WHOLE}))",
        re.IGNORECASE,
    ),
}
_IS_QUESTION = re.compile(
    r"\W*(?:who|whom|when|where|why|how|which|did|does|is|was|were|\w+ (?:I|we))\b", re.I
)
_FILES = frozenset(terms_of("file document doc pdf"))
_SUPERLATIVE = r"(?:\w{2,}est|most|least|first|last)"
_EACH = re.compile(
    r"\b(?:which|how many|any|all|each|none) of (?:these|them|those)\b|\b(?:in|for|of|from) each\W*$"
    rf"|^\W*(?:and )?(?:which|whose) (?:one )?(?:is|has|was) (?:the )?{_SUPERLATIVE}\b",
    re.IGNORECASE,
)
_EACH_OF = re.compile(
    r"\b(?:each|every|all|which|how many|any|across)(?: all)?(?: of)?(?: the| these| my)? (\w+)",
    re.I,
)


class Judgement(NamedTuple):
    kind: Kind
    computes: bool = False  # If there is a table, it asks for more than one cell of it.
    is_for_each: bool = False  # If there are several files, it asks something of each.


def judge(
    request: str,
    stands_for_files: Callable[[str], bool],
    encoders: Encoders | None,
    vector: Vectors | None,
) -> Judgement:
    """`stands_for_files` tells a word for the files, such as "lease". `vector` is the request's own."""
    request = request[:MAX_READ_CHARACTERS]
    meant = _by_meaning(encoders, vector) if encoders and vector is not None else "question"
    nouns = terms_of(" ".join(_EACH_OF.findall(request)))
    is_for_each = bool(_EACH.search(request)) or any(
        it in _FILES or stands_for_files(it) for it in nouns
    )
    kind = next((kind for kind, each in _PATTERNS.items() if each.search(request)), None)
    if kind == "courtesy" and len(request) > _MAX_COURTESY_CHARACTERS:
        kind = None
    if not kind and asks_for_summary(request):
        kind = "summary"
    is_plain = _IS_QUESTION.match(request) or _PART.search(request) or meant in ("compute", "each")
    return Judgement(
        kind or ("question" if is_plain else cast(Kind, meant)),
        meant == "compute",
        is_for_each or meant == "each",
    )


def asks_for_summary(request: str) -> bool:
    request = request[:MAX_READ_CHARACTERS]
    return bool(_SUMMARY.search(request)) and not _PART.search(request)


def prepare(encoders: Encoders) -> None:
    """Load the encoders and embed the examples, so that the first question need not."""
    encoders.embed_fixed(tuple(_examples()))
    encoders.relevance("a", ["b"])
    encoders.entailment([("a", "b")])


def _by_meaning(encoders: Encoders, vector: Vectors) -> str:
    """Ridge regression on the examples finds what the requests of a kind share, whatever their topic."""
    examples = encoders.embed_fixed(tuple(_examples()))
    labels, coefficients = _fit(examples.tobytes())
    cosines = similarities(examples, vector)
    scores = similarities(coefficients, cosines)
    best = labels[int(scores.argmax())]
    nearest = max(
        c for c, label in zip(cosines, _examples().values(), strict=True) if label == best
    )
    is_near = nearest >= _LEAST_COSINE or best in ("compute", "each")
    return best if scores.max() >= _LEAST_SCORE and is_near else "question"


@cache
def _fit(stored: bytes) -> tuple[list[str], Vectors]:
    given = list(_examples().values())
    examples, labels = np.frombuffer(stored, np.float32).reshape(len(given), -1), sorted(set(given))
    targets = np.array([[each == label for label in labels] for each in given], np.float32)
    gram = similarities(examples, examples) + _RIDGE * np.eye(len(given))
    return labels, np.linalg.solve(gram, targets).T.astype(np.float32)


@cache
def _examples() -> dict[str, str]:
    """Map each example to its label, which stands above it in brackets."""
    examples, label = {}, ""
    for line in Path(__file__).with_name("request_examples.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            label = line.strip("[]")
        else:
            examples[line] = label
    return examples
