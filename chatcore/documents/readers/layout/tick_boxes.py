"""Puts each tick box beside its label, as a word that says whether it is ticked."""

from __future__ import annotations

from chatcore.documents.readers.blocks import name_tick_boxes, tick_box
from chatcore.documents.readers.layout.words import Box, Line, Word

_TICKS = {*"xX\u00d7\u2713\u2714\u2715\u2716\u2717\u2718\u25a0\u25cf\u2022"}
_MAX_BOXES = 500
_LABEL_DISTANCE = 2  # A label begins within this many of its box's sides.
Words = list[list[Word]]


def with_tick_boxes(
    lines: list[Line], fields: list[Word], squares: list[Box], marks: list[Box]
) -> list[Line]:
    """`fields` are a form's boxes. Under one, a box is printed empty whatever the field says."""
    typed = [
        word._replace(text=name)
        for line in lines
        for word in line.words
        if len(word.text) == 1 and (name := name_tick_boxes(word.text).strip()) != word.text
    ]
    if not (typed or fields or squares):
        return lines
    words = [list(line.words) for line in lines]
    if len(typed) + len(fields) > _MAX_BOXES:  # Placing so many would be slow.
        names = {box.order: box for box in typed}
        words = [[names.get(word.order, word) for word in line] for line in words]
    else:
        _place_all(words, fields, typed, squares if len(squares) <= _MAX_BOXES else [], marks)
    return [line._replace(words=each) for line, each in zip(lines, words, strict=True) if each]


def _place_all(
    words: Words, fields: list[Word], typed: list[Word], squares: list[Box], marks: list[Box]
) -> None:
    # A symbol often comes from another font, and is then stored apart from its label.
    homes = {word.order: line for line in words for word in line}
    for box in typed:
        homes[box.order][:] = [word for word in homes[box.order] if word.order != box.order]
    for box in fields:
        _place(words, box)
    drawn = [Word(*it, tick_box(False)) for it in dict.fromkeys(squares) if _is_alone(it, squares)]
    for box in (*typed, *drawn):
        inside = [(line, word) for line in words for word in line if _is_inside(word, box)]
        # A box that holds a field is named already, and one that holds a digit is for writing in.
        if box in drawn and any(word.text not in _TICKS for _, word in inside):
            continue
        if any(_is_inside(field, box) for field in fields):
            continue
        ticks = [(line, word) for line, word in inside if word.text in _TICKS]
        for line, word in ticks:
            line.remove(word)
        is_marked = ticks or any(_is_inside(mark, box) for mark in marks)
        named = box._replace(text=tick_box(True)) if is_marked else box
        if not _place(words, named) and box not in drawn:
            homes[box.order].append(named)


def _place(words: Words, box: Word) -> bool:
    """A near label on the right comes first. Any other word on its line will do after that."""
    beside = []
    for index, line in enumerate(words):
        for position, word in enumerate(line):
            if box.top - 1 < word.y < box.bottom + 1:
                gap = max(word.left - box.right, box.left - word.right)
                is_next = word.x > box.x and gap < _LABEL_DISTANCE * (box.right - box.left)
                beside.append((not is_next, gap, index, position))
    if beside:
        *_, index, position = min(beside)
        label = words[index][position]
        word = Word(box.left, label.top, box.right, label.bottom, box.text, label.order)
        words[index].insert(position + (label.x < box.x), word)
    return bool(beside)


def _is_inside(thing: Word | Box, box: Word) -> bool:
    x, y = (thing.left + thing.right) / 2, (thing.top + thing.bottom) / 2
    return box.left < x < box.right and box.top < y < box.bottom


def _is_alone(square: Box, squares: list[Box]) -> bool:
    """Squares that touch are a row for writing letters in."""
    return not any(
        abs(other.top - square.top) < 1
        and min(abs(other.left - square.right), abs(square.left - other.right)) < 1.5
        for other in squares
    )
