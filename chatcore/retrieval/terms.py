"""The words by which passages are found, in any script."""

from __future__ import annotations

import re
import threading
import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

# Written without spaces or, as Korean is, with endings that join their words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)", regex.V1)
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u0652]")
STOP_WORDS = frozenset(STOPWORDS_EN_PLUS) | {"would", "could", "also"}
# Endings differ between the forms of a word in languages for which we have no stemmer.
_ASCII_LETTERS = 7
_OTHER_LETTERS = 5
_SPELT = (
    "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
_NUMBERS = {word: str(number) for number, word in enumerate(_SPELT.split(), 2)}
_stemmer = Stemmer.Stemmer("english")
_stemming = threading.Lock()


def terms_of(text: str) -> list[str]:
    terms: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        if unspaced:
            terms += map("".join, pairwise(unspaced))
            terms += (
                each for each in unspaced if len(unspaced) == 1 or "\u4e00" <= each <= "\u9fff"
            )
        elif term := _term(word):
            terms.append(term)
    return terms


@lru_cache(maxsize=1 << 16)
def _term(word: str) -> str:
    if word.lower() in STOP_WORDS and not (len(word) > 1 and word.isupper()):  # US, IT
        return ""
    word = _ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))
    if word in _NUMBERS or any(map(str.isdigit, word)):
        return _NUMBERS.get(word, word)
    if not word.isascii():
        return re.sub("^[وبف]?ال(?=..)", "", word)[:_OTHER_LETTERS]  # Arabic's article
    with _stemming:
        return str(_stemmer.stemWord(word))[:_ASCII_LETTERS]
