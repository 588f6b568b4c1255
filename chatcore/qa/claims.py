"""Cuts an answer into the statements that can be checked, without their filler."""

from __future__ import annotations

import re
from typing import NamedTuple

from bm25s import stopwords

from chatcore.retrieval.passages import split_passages
from chatcore.retrieval.terms import STOP_WORDS

_TEXT = r"(?:the|this) (?:\w+ )?(?:document|text|passage|story|article|report|table|excerpt|information)s?"
# These are the text only as a sentence's subject, and not in "the paper size".
_OTHER_TEXT = r"^(?:the|this) (?:provided |given )?(?:summary|paper|letter|context|source)s?"
_PROVIDED = r"(?: (?:provided|given|above|you provided))?"
_FILLER = re.compile(
    rf",? ?\b(?:according to|based on|as (?:\w+ )?(?:in|per|by)|^in|^from) {_TEXT}{_PROVIDED}\b,?"
    rf"|\b{_TEXT}{_PROVIDED} (?:\w+ly |also )?(?:states|says|mentions|indicates|notes|specifies|shows|explains"
    r"|suggests|implies)(?: that)?\b[:,]?"
    r"|^(?:sure|certainly|of course|well|so|therefore|however|unfortunately|additionally|answer)\b[!,:.]"
    r"|\bthe answer is\b:?|\*\*|^[-*•] |^\d{1,2}[.)] ",
    re.IGNORECASE,
)
_APOLOGY = re.compile(r"^(?:I apologi[sz]e|(?:I'm |I am )?sorry)[^,.]*[,.](?: but)?", re.IGNORECASE)
_BUT = re.compile(r",? (?:but|although|though) ")
_PLEASANTRY = re.compile(
    r"(?:i )?hope th|let me know|feel free|(?:would|do) you (?:like|want)", re.I
)
_YES_OR_NO = re.compile(r"\W*(?:(yes|ja|oui|sí|да)|no|nein|non|нет)(?:[,.!:;]\W*|\W*$)", re.I)
_AUXILIARY = re.compile(
    r"\W*(is|are|was|were|do|does|did|can|could|may|must|should|will|would|has|have) (.*?)\W*$",
    re.IGNORECASE | re.DOTALL,
)
# These auxiliaries open questions in other languages too: the German "Was" means "What".
_OTHER_STOP_WORDS = {
    "was": {*stopwords.STOPWORDS_GERMAN, *stopwords.STOPWORDS_DUTCH},
    "will": {*stopwords.STOPWORDS_GERMAN},
    "is": {*stopwords.STOPWORDS_DUTCH},
    "do": {*stopwords.STOPWORDS_PORTUGUESE},
    "has": {*stopwords.STOPWORDS_SPANISH},
}
_ASKS_FOR_MORE = re.compile(
    r"^\W*\w+(?: you\b| not\b)|\bor\b|\?.*\w|\b(?:what|which|who|why|how)\b",
    re.IGNORECASE | re.DOTALL,
)
_SUBJECT = re.compile(r"(i|you|we|he|she|it|they|there) (.*)", re.IGNORECASE | re.DOTALL)
_DECLINES = re.compile(
    r"\b(?:not|n't|never|nor)(?: \w+ly)? (?:specif(?:y|ied)|mention(?:ed)?|stated?)\b"
    rf"|\b(?:{_TEXT}{_PROVIDED}|{_OTHER_TEXT}|^it) (?:\w+ )?(?:not|doesn't|don't)(?: \w+ly)? "
    r"(?:say|tell|provide|give|contain|indicate|describe|discuss|explain|detail|address|reveal|name|list"
    r"|(?:include|offer|have) (?:\w+ ){0,2}(?:information|details?))"
    rf"|\b(?:not|n't)(?: \w+ly)? \w+ (?:in|by|within) {_TEXT}"
    r"|\bno (?:\w+ )?(?:mention|information|indication|details)\b"
    r"|\bI (?:do not|don't|cannot|can't|could not|couldn't) (?:know|find|tell|answer|see|have|say)"
    r"|\bcannot be determined|^\W*(?:unknown|n/a)\W*$"
    r"|\bkeine (?:\w+ )?(?:information|angabe)|\bnicht (?:\w+ )?(?:erwähnt|angegeben|genannt)"
    r"|\bno (?:se )?(?:menciona|especifica|indica)|\bne (?:mentionne|précise) pas",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nor|cannot|without|forbid\w*|prohibit\w*|banned|nicht|kein\w*|pas)\b|n't\b",
    re.I,
)


class Claim(NamedTuple):
    text: str
    end: int  # Its sentence ends here in the answer.
    is_polar: bool = False  # It is the question as a statement.
    is_denied: bool = False  # The answer said "no" to this.
    declines: bool = False  # It says that the document does not tell.


def claims_of(answer: str, question: str) -> list[Claim]:
    """An opening "yes" or "no" is a claim of its own, about the question as a statement."""
    claims: list[Claim] = []
    for start, end in split_passages(answer):
        sentence = answer[start:end]
        if (
            claims
            and end == len(answer.rstrip())
            and sentence[-1].isalnum()
            and ". " in answer[-len(sentence) - 2 :]
        ):
            break  # The limit on length has cut this sentence off.
        text = _FILLER.sub("", _APOLOGY.sub("", sentence)).strip()
        # What follows a "but" takes nothing back: "It is 900, but the day is not specified."
        if len(clauses := _BUT.split(text, 1)) > 1 and _DECLINES.search(clauses[1]):
            text = clauses[0]
        declines = bool(_DECLINES.search(sentence if len(clauses) == 1 else clauses[0]))
        if not claims and not declines and (found := _YES_OR_NO.match(text)):
            claims.append(Claim(as_statement(question), end, is_polar=True, is_denied=not found[1]))
            text = text[found.end() :]
        if re.search(r"\w", text) and not text.endswith(":") and not _PLEASANTRY.match(text):
            claims.append(Claim(text, end, declines=declines))
    return claims


def is_polar(question: str) -> bool:
    """Whether it asks, in English, for a yes or a no. "Can you tell me when?" and "Is it A or B?" do not."""
    if not (found := _AUXILIARY.fullmatch(question)) or _ASKS_FOR_MORE.search(question):
        return False
    words = set(re.findall(r"\w+", found[2]))
    english, other = words & STOP_WORDS, words & _OTHER_STOP_WORDS.get(found[1].lower(), set())
    return bool(english - other) or not other - english


def is_negative(text: str) -> bool:
    return bool(_NEGATION.search(text))


def as_statement(question: str) -> str:
    """Where the subject's end is unclear the verb is dropped, which the entailment model forgives."""
    last = re.split(r"(?<=[.?!]) ", question.strip())[-1]
    if not (found := _AUXILIARY.match(last)):
        return f"{last.strip('¿? ')}."
    subject = _SUBJECT.match(found[2])
    return f"{subject[1]} {found[1].lower()} {subject[2]}." if subject else f"{found[2]}."
