"""Plans are made with a tokenizer and some sizes. No engine runs here."""

import dataclasses

import pytest

from chatcore.documents.document import Document
from chatcore.errors import TooLongError
from chatcore.qa.corpus import Corpus, IndexedDocument
from chatcore.qa.plan import PastTurn, plan_answer
from chatcore.qa.prompts import PromptOptions

HANDOUT = "The code word is heron. The ferry leaves at seven. Tea costs two pounds."
BOOK = "\n\n".join(f"Chapter {n} is about the animal{n}. " + "It rains. " * 30 for n in range(6))


def corpus_of(prompter, text):
    return Corpus(prompter, {"d": IndexedDocument(prompter, "d", Document("d.txt", text))})


def sent(prompter, plan):
    return prompter.tokenizer.decode(list(plan.prompt.tokens))


def test_a_plan_is_frozen_and_the_same_each_time(prompter):
    corpus = corpus_of(prompter, HANDOUT)
    plan = plan_answer("When does the ferry leave?", [], corpus, prompter)
    assert plan == plan_answer("When does the ferry leave?", [], corpus, prompter)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.prompt = None
    assert (plan.kind, plan.evidence.mode, plan.to_prefill) == ("question", "whole", ())
    assert corpus.index.text(plan.evidence.excerpts[0]) == "The ferry leaves at seven."
    (span,) = plan.prompt.spans
    assert HANDOUT in prompter.tokenizer.decode(list(plan.prompt.tokens[: span.end]))


def test_a_chat_without_documents_has_its_turns_and_no_evidence(prompter):
    plan = plan_answer("And?", [PastTurn("Hi", "Hello")], None, prompter, PromptOptions("Be brief"))
    assert (
        sent(prompter, plan)
        == "system\nBe brief\nuser\nHi\nassistant\nHello\nuser\nAnd?\nassistant\n"
    )
    assert plan.evidence is None and plan.prompt.spans == ()


def test_a_context_that_is_not_prefilled_is_left_out_and_named(prompter):
    corpus = corpus_of(prompter, HANDOUT)
    plan = plan_answer("Ferry?", [], corpus, prompter, is_prefilled=lambda _: False)
    assert (plan.evidence.mode, plan.to_prefill) == ("excerpts", *corpus.contexts)
    assert "at seven" in sent(prompter, plan) and "heron" not in sent(prompter, plan)


def test_a_long_document_gives_the_section_with_the_evidence_and_drops_old_turns(prompter):
    corpus = corpus_of(prompter, BOOK)
    plan = plan_answer("What of animal4?", [PastTurn("a", "b")] * 5, corpus, prompter)
    assert (plan.evidence.mode, plan.num_dropped_turns) == ("section", 3)
    assert "animal4" in corpus.index.text(*plan.evidence.given)
    assert "animal0" not in sent(prompter, plan)


def test_a_summary_covers_every_section_and_one_too_long_is_refused(prompter):
    corpus = corpus_of(prompter, BOOK)
    plan = plan_answer("Summarise it", [], corpus, prompter)
    assert (plan.prompt, plan.evidence.sections) == (None, tuple(corpus.contexts))
    with pytest.raises(TooLongError, match="1024"):
        plan_answer("Summarise it" + " now" * 200, [], corpus, prompter)


def test_a_follow_up_stays_on_the_section_of_an_answer_from_excerpts(prompter):
    corpus = corpus_of(prompter, BOOK)
    first = plan_answer("What of animal4?", [], corpus, prompter, is_prefilled=lambda _: False)
    plan = plan_answer("Why?", [PastTurn("a", "b", (), first.evidence)] * 4, corpus, prompter)
    assert (plan.evidence.given, plan.num_dropped_turns) == (first.to_prefill, 0)
