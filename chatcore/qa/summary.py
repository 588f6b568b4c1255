"""A summary of a long document: notes on every section, then one answer from the notes."""

from __future__ import annotations

from chatcore.llm.llm import GenerationOptions
from chatcore.llm.tokenizer import Message
from chatcore.qa.steps import Steps

_NOTE_TOKENS = 120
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
    answer.stage = f"Summarising: 0 of {len(sections)} sections done…"
    for note in steps.texts(steps.start_on(each, _NOTE_REQUEST, note_options) for each in sections):
        notes.append(note)
        answer.add_note(note)
        answer.stage = f"Summarising: {len(notes)} of {len(sections)} sections done…"
    answer.stage = "Joining the sections' notes…"
    while len(groups := _groups(steps, notes)) > 1:
        merges = (steps.start(from_notes(each, _MERGE_REQUEST), note_options) for each in groups)
        notes = list(steps.texts(merges))
    request = f"{plan.question}\n\n{plan.options.instructions}".strip()
    prompt = from_notes(notes, request, plan.options.thinks)
    answer.begin(llm.generate(prompt, steps.options, (), steps.tag))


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
