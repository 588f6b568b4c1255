"""Carries a span of a document's old text over to the same words in its new one."""

from __future__ import annotations

import re
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

# The readers add bars and hashes, and take a notebook's text out of its JSON.
_WORD = re.compile(r'[^\s|#"\\]+')
_BREAK = re.compile(r"\n+")
_LONGEST_KEY = 4


class Move(NamedTuple):
    """A stretch of text that both have."""

    old: int
    new: int
    length: int


def find_moves(old: str, new: str) -> list[Move]:
    if old == new:
        return []
    before, after = _words(old), _words(new)
    moves: list[Move] = []
    for first, second in sorted(_pairs(before[0], after[0])):
        start, target, length = before[1][first], after[1][second], len(before[0][first])
        if moves and start - (last := moves[-1]).old == target - last.new > 0:
            gap = slice(last.old + last.length, start), slice(last.new + last.length, target)
            if len(old[gap[0]].split()) == len(new[gap[1]].split()):
                moves[-1] = last._replace(length=start + length - last.old)
                continue
        moves.append(Move(start, target, length))
    bounds = [Move(0, 0, 0), *moves, Move(len(old), len(new), 0)]
    breaks = (each for pair in pairwise(bounds) for each in _line_breaks(old, new, *pair))
    return sorted([*bounds[1:], *breaks])


def _line_breaks(old: str, new: str, before: Move, after: Move) -> Iterator[Move]:
    """Pair the line breaks between two moves, since a sheet's row may keep none of its words."""
    if not 0 <= after.new - before.new - before.length <= _reach(after.old - before.old):
        return
    first = list(_BREAK.finditer(old, before.old + before.length, after.old))
    second = list(_BREAK.finditer(new, before.new + before.length, after.new))
    if len(first) == len(second) or min(len(first), len(second)) > 2:
        yield from (Move(a.start(), b.start(), 1) for a, b in zip(first, second, strict=False))


def _reach(length: int) -> int:
    """What took this many characters is taken to need no more than these now."""
    return 4 * length + 100


def move_span(moves: Sequence[Move], start: int, end: int) -> tuple[int, int]:
    """Where words were replaced, as 0.25 is by 25%, the span takes in what stands there now."""
    if not moves:
        return start, end
    if start == 0 and end >= moves[-1].old:
        return 0, moves[-1].new
    first = bisect_right(moves, start, key=itemgetter(0)) - 1
    first += first < 0 or start >= moves[first].old + moves[first].length
    inside = moves[first : bisect_left(moves, end, key=itemgetter(0))]
    after_previous = moves[first - 1].new + moves[first - 1].length if first else 0
    before_next = moves[min(first + len(inside), len(moves) - 1)].new
    reach = _reach(end - start)
    if not inside:
        length = min(max(before_next - after_previous, 0), reach) if start < end else 0
        return after_previous, after_previous + length
    parts = [
        (it.new + max(0, start - it.old), it.new + min(it.length, end - it.old)) for it in inside
    ]
    low, high = parts[0][0], parts[-1][1]
    if not (end - start) / 3 < high - low <= reach:
        # Its start or end has gone elsewhere, as a running header does. Keep to the longest part.
        middle, _ = max(parts, key=lambda part: part[1] - part[0])
        near = [part for part in parts if abs(part[0] - middle) <= reach]
        low, high = min(near)[0], max(near)[1]
    if start < inside[0].old and 0 <= low - after_previous <= reach:
        low = after_previous
    if end > inside[-1].old + inside[-1].length and 0 <= before_next - high <= reach:
        high = before_next
    return low, high


def _words(text: str) -> tuple[list[str], list[int]]:
    words, starts = [], []
    for found in _WORD.finditer(text):
        words.append(sys.intern(found[0]))
        starts.append(found.start())
    return words, starts


def _pairs(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Pair equal words, in time that grows only as the text does.

    As in Heckel's diff, what occurs once on each side is paired first, and its neighbours after it.
    """
    partners: dict[int, int] = {}
    taken: set[int] = set()

    def spread(first: int, second: int, step: int) -> None:
        while 0 <= first < len(old) and 0 <= second < len(new) and old[first] == new[second]:
            if first in partners or second in taken:
                return
            partners[first] = second
            taken.add(second)
            first, second = first + step, second + step

    spread(0, 0, 1)
    spread(len(old) - 1, len(new) - 1, -1)
    for size in (_LONGEST_KEY, 2, 1):
        left = {
            at: hash(tuple(old[at : at + size])) for at in range(len(old)) if at not in partners
        }
        right = {at: hash(tuple(new[at : at + size])) for at in range(len(new)) if at not in taken}
        counts, places = Counter(left.values()), dict[int, list[int]]()
        for at, key in reversed(right.items()):
            places.setdefault(key, []).append(at)
        for at, key in left.items():
            # What occurs as often on both sides is paired in its order.
            if len(found := places.get(key, [])) == counts[key]:
                second, counts[key] = found.pop(), counts[key] - 1
                spread(at, second, 1)
                spread(at - 1, second - 1, -1)
    yield from partners.items()
