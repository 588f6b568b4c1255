"""Labels a text by scoring the given labels. No free text is written or parsed."""

from __future__ import annotations

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain, zip_longest

import numpy as np

from chatcore.engine.protocol import Scoring
from chatcore.errors import JobError
from chatcore.jobs.calls import Calls
from chatcore.jobs.field_sources import as_words
from chatcore.jobs.label_vectors import LabelVectors
from chatcore.jobs.task import Result
from chatcore.jobs.word_counts import WordCounts
from chatcore.llm.llm import GenerationOptions
from chatcore.text import one_line
from chatcore.tokens import common_length

MAX_LABELS = 100_000
_MAX_LISTED_LABELS = 200  # The prompt names the labels only up to this many.
_MAX_CANDIDATES = 8
_MAX_CANDIDATES_BY_WORDS = 1000
_HOPELESS = 8  # A label that is so many nats behind, by its examples, is not put to the model.
_EXAMPLES_A_CALL = 256
# Beside embeddings, the model counts only this much if its prompt has no room for all the examples.
_UNINFORMED_WEIGHT = 0.25
_MAX_EXAMPLE_TOKENS = 2000
# Labels that begin alike are told apart only while together they could matter this much.
_NEGLIGIBLE = math.log(0.01)


class Classify:
    """The prompt is plain lines: small models continue a pattern better than they obey a request.

    Each text is made one line, so that none can pass for the next line of the pattern.
    """

    def __init__(
        self,
        labels: list[str],
        examples: list[tuple[str, str]],
        instructions: str,
        corrections: Mapping[str, str] = {},
    ) -> None:
        given = [one_line(label) for label in labels or (label for _, label in examples)]
        self.labels = list(dict.fromkeys(given))
        if "" in self.labels:
            raise JobError("A label is empty.")
        if not 2 <= len(self.labels) <= MAX_LABELS:
            raise JobError(
                f"Give 2 to {MAX_LABELS:,} labels, not {len(self.labels):,}. "
                "Name them, or give examples that have them."
            )
        spellings = {label.casefold(): label for label in self.labels}
        spellings |= {label: label for label in self.labels}
        self.examples: list[tuple[str, str]] = []
        for text, label in ((one_line(text), one_line(label)) for text, label in examples):
            if not (known := spellings.get(label) or spellings.get(label.casefold())):
                raise JobError(
                    f"An example has the label {label!r}, which is not among the labels."
                )
            self.examples.append((text, known))
        # Without any example a model leans to one label, so a label's own words stand in.
        bare = set(self.labels) - {label for _, label in self.examples}
        self._examples = self.examples + [
            (as_words(each), each) for each in self.labels if each in bare
        ]
        self._instructions = instructions.strip()
        self._corrections = corrections
        self._words = WordCounts(self.labels, self._examples)
        self._vectors: LabelVectors | None = None
        self._model_weight = 1.0
        self._prefix: list[int] = []
        self._spellings: dict[str, list[int]] = {}
        self._after_text: Callable[[str], list[int]]
        self.columns = ["label", "confidence"]
        self.settings: object = ["classify", self.labels, self._examples, self._instructions]

    def prepare(self, calls: Calls) -> None:
        heading = self._instructions or "Give each text its label."
        if len(self.labels) <= _MAX_LISTED_LABELS:
            heading += f"\nLabels: {', '.join(self.labels)}"
        blocks = [heading, *(shown := self._shown_examples(calls)), "Text:"]
        if calls.encoders and len(shown) < len(self.examples):
            self._model_weight = _UNINFORMED_WEIGHT
        self._prefix = calls.llm.tokenizer.encode_text("\n\n".join(blocks))
        # With what follows it, no label is the start of another.
        after_label = _continuing(calls, "Label:")
        self._spellings = {each: after_label(f" {each}\n\nText:") for each in self.labels}
        self._after_text = _continuing(calls, "Text:")
        if len(set(map(tuple, self._spellings.values()))) < len(self.labels):
            raise JobError("This model cannot tell two of the labels apart.")
        self._embed_examples(calls)
        calls.prefill_prefix(self._prefix)

    def run(self, calls: Calls, text: str) -> Result:
        if (label := self._corrections.get(one_line(text))) in self.labels:
            return {"label": label, "confidence": 1.0}
        prompt = self._prefix + self._after_text(f" {one_line(text)}\nLabel:")
        calls.llm.engine.info.require_room(len(prompt))
        fits, scores = self._candidates(calls, text), dict[str, float]()
        # Each group holds labels that agree on their first tokens, and how likely those are.
        groups = [(list(fits), 0.0)]
        with calls.row() as tag:
            while groups:
                groups.sort(key=lambda group: group[1] + max(map(fits.__getitem__, group[0])))
                labels, score = groups.pop()
                bound = score + max(map(fits.__getitem__, labels))
                least = max(scores.values(), default=-math.inf) + _NEGLIGIBLE
                if len(labels) == 1 or bound < least:
                    scores |= {each: score - math.log(len(labels)) + fits[each] for each in labels}
                else:
                    groups += self._split(calls, prompt, tag, labels, score)
        best = max(fits, key=scores.__getitem__)
        confidence = 1 / sum(math.exp(score - scores[best]) for score in scores.values())
        return {"label": best, "confidence": round(confidence, 4)}

    def _embed_examples(self, calls: Calls) -> None:
        """Each label's own words count as one more example of it."""
        if not calls.encoders:
            return
        pairs = [*self.examples, *((as_words(label), label) for label in self.labels)]
        vectors = []
        for start in range(0, len(pairs), _EXAMPLES_A_CALL):
            calls.require_running()
            vectors.append(
                calls.encoders.embed(text for text, _ in pairs[start : start + _EXAMPLES_A_CALL])
            )
        self._vectors = LabelVectors(self.labels, [label for _, label in pairs], np.vstack(vectors))

    def _candidates(self, calls: Calls, text: str) -> dict[str, float]:
        """Return the labels that the model decides among, each with how well its examples fit the text."""
        fits, limit, margin = self._words.log_likelihoods(text), _MAX_CANDIDATES_BY_WORDS, math.inf
        if calls.encoders and self._vectors:
            # A label's bare name says less than examples do.
            weight, (vector,) = 1 if self.examples else 0.5, calls.encoders.embed([text])
            meant = self._vectors.log_likelihoods(vector)
            fits = {label: fit + weight * meant[label] for label, fit in fits.items()}
            limit, margin = (
                (_MAX_CANDIDATES, self._model_weight * _HOPELESS)
                if self.examples
                else (4 * _MAX_CANDIDATES, margin)
            )
        best = heapq.nlargest(limit, fits, key=fits.__getitem__)
        return {label: fits[label] for label in best if fits[label] >= fits[best[0]] - margin}

    def _split(
        self, calls: Calls, prompt: list[int], tag: str, labels: list[str], score: float
    ) -> list[tuple[list[str], float]]:
        """Split the labels at the first token in which they differ. The model scores only those."""
        spellings = [self._spellings[label] for label in labels]
        depth = common_length(min(spellings), max(spellings))
        by_token = defaultdict(list)
        for label, spelling in zip(labels, spellings, strict=True):
            by_token[spelling[depth]].append(label)
        options = GenerationOptions(1, scoring=Scoring(tokens=tuple(by_token)))
        generation = calls.generate(prompt + spellings[0][:depth], options, tag)
        found = generation.scored[0].scores or {}
        total = float(np.logaddexp.reduce([found[token] for token in by_token]))
        return [
            (group, score + self._model_weight * (found[token] - total))
            for token, group in by_token.items()
        ]

    def _shown_examples(self, calls: Calls) -> list[str]:
        """Take what fits from each label in turn, and shuffle it: a model leans to the last."""
        by_label = defaultdict(list)
        for text, label in self._examples:
            by_label[label].append(f"Text: {text}\nLabel: {label}")
        room = min(_MAX_EXAMPLE_TOKENS, calls.llm.engine.info.max_tokens // 2)
        in_turn = chain.from_iterable(zip_longest(*by_label.values()))
        blocks = list(filter(None, in_turn))[:room]
        shown = []
        for block, count in zip(blocks, calls.llm.tokenizer.count(blocks), strict=True):
            if count + 2 <= room:
                shown.append(block)
                room -= count + 2
        return random.Random(0).sample(shown, len(shown))


def _continuing(calls: Calls, start: str) -> Callable[[str], list[int]]:
    """Make an encoder for text that follows `start`. Alone, it might gain a mark of its own."""
    encode = calls.llm.tokenizer.encode_text
    before = encode(start)

    def encode_rest(rest: str) -> list[int]:
        whole = encode(start + rest)
        return whole[common_length(before, whole) :]

    return encode_rest
