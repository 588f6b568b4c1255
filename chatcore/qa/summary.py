"""A summary of a long document: notes on every section, then one answer from the notes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from chatcore.llm.generation import EndedError, Generation
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.template import Message
from chatcore.qa.steps import Steps, whole_sentences
from chatcore.text import counted

_NOTE_TOKENS = 120
_REPORT_SECONDS = 0.3
_NOTE_REQUEST = "Summarise the whole document above in two or three sentences."
_MERGE_REQUEST = "Summarise all of these notes in three sentences."


def summarise(steps: Steps) -> None:
    llm, plan, answer = steps.llm, steps.plan, steps.answer
    assert plan.evidence
    sections = plan.evidence.sections
    note_options = GenerationOptions(min(_NOTE_TOKENS, llm.section_sizes.section // 8))

    def from_notes(notes: list[str], request: str, thinks: bool = False) -> list[int]:
        text = "\n\n".join(["Notes on each part of a document, in order:", *notes, request])
        return llm.prompter.encode([Message("user", text)], thinks)

    notes = []
    starts = [partial(steps.start_on, each, _NOTE_REQUEST, note_options) for each in sections]
    for note in _notes(steps, starts, "Summarising", "section"):
        notes.append(note)
        answer.add_note(note)
    while len(groups := _groups(steps, notes)) > 1:
        merges = [
            partial(steps.start, from_notes(it, _MERGE_REQUEST), note_options) for it in groups
        ]
        notes = list(_notes(steps, merges, "Joining the notes", "group"))
    request = f"{plan.question}\n\n{plan.options.instructions}".strip()
    prompt = from_notes(notes, request, plan.options.thinks)
    answer.begin(llm.generate(prompt, steps.options, (), steps.tag))


def _notes(
    steps: Steps, starts: Sequence[Callable[[], Generation]], work: str, unit: str
) -> Iterator[str]:
    """Run each request and yield its note, in order. A request that a pause cancels starts again."""
    answer, num_yielded = steps.answer, 0
    while num_yielded < len(starts):
        num_pauses = answer.num_pauses
        answer.wait_while_paused()
        steps.require_running()
        num_before, first = num_yielded, len(answer.preparations)
        try:
            for generation in steps.in_order(start() for start in starts[num_yielded:]):
                while True:
                    # Several run at once and end in any order, so all of them count.
                    done = num_before + sum(map(_share_done, answer.preparations[first:]))
                    total = counted(len(starts), unit)
                    answer.stage = f"{work} {total}: {int(100 * done / len(starts))}%…"
                    if generation.wait(_REPORT_SECONDS):
                        break
                yield whole_sentences(generation)
                num_yielded += 1
        except EndedError as end:
            if end.finished.error or not (answer.is_paused or num_pauses != answer.num_pauses):
                raise


def _share_done(generation: Generation) -> float:
    """Most of a note's time goes into its prefill."""
    if generation.finish_reason in ("stop", "length"):
        return 1
    return 0.9 * generation.progress.num_done_tokens / generation.num_prompt_tokens


def _groups(steps: Steps, notes: list[str]) -> list[list[str]]:
    """Each group fits a prompt, and holds at least two notes, so that merging comes to an end."""
    groups: list[list[str]] = [[]]
    room = limit = steps.llm.section_sizes.section
    for note, count in zip(notes, steps.llm.tokenizer.count(notes), strict=True):
        if count > room and len(groups[-1]) > 1:
            groups.append([])
            room = limit
        groups[-1].append(note)
        room -= count + 2
    return groups
