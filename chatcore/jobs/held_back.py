"""Measures a set of labels on examples that the classifier is not shown."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from typing import Any

from chatcore.errors import JobError
from chatcore.jobs.calls import Calls
from chatcore.jobs.classify import Classify
from chatcore.jobs.sources import Item
from chatcore.jobs.task import results_of

_EVERY = 5  # One example of each label in so many is held back.
MAX_HELD_BACK = 1000


class HeldBack:
    def __init__(
        self, labels: list[str], examples: list[tuple[str, str]], instructions: str
    ) -> None:
        whole = Classify(labels, examples, instructions)
        by_label = defaultdict(list)
        # A text that is given twice must not be both shown and held back.
        for text, label in dict(whole.examples).items():
            by_label[label].append((text, label))
        lots, held = random.Random(0), []
        for own in by_label.values():
            held += lots.sample(own, max(1, len(own) // _EVERY) if len(own) > 1 else 0)
        if not held:
            raise JobError("No example can be held back. Give at least two for a label.")
        self._held = dict(lots.sample(held, min(len(held), MAX_HELD_BACK)))
        shown = [each for each in whole.examples if each[0] not in self._held]
        self._task = Classify(whole.labels, shown, instructions)

    def measure(self, calls: Calls) -> dict[str, Any]:
        items = (Item({"label": label}, partial(str, text)) for text, label in self._held.items())
        with closing(results_of(self._task, calls, items)) as results:
            pairs = Counter((item.values["label"], result["label"]) for item, result in results)
        confusions = [
            {"label": label, "taken_for": found, "count": count}
            for (label, found), count in pairs.most_common()
            if label != found
        ]
        num_right = pairs.total() - sum(each["count"] for each in confusions)
        return {
            "held_back": pairs.total(),
            "accuracy": num_right / pairs.total(),
            "confusions": confusions,
        }
