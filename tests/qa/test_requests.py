"""What kind of request a message is, what it names, and work that covers a whole document."""

import pytest

from chatcore.documents.document import Document, Place
from chatcore.errors import RequestError
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.evidence import Evidence
from chatcore.qa.plan import PastTurn
from chatcore.retrieval.passages import Passage, joined
from planning import corpus_of, plan
from waiting import stepping

PAGES = ["Dogs may stay. The rent is 900.\n\n", "Cats may not. The deposit is 300."]
PLACES = (Place(0, "page 1", 1), Place(len(PAGES[0]), "page 2", 2))
LEASE = Document("lease-a.pdf", "".join(PAGES), places=PLACES)
OTHER = Document("lease-b.pdf", "".join(PAGES).replace("00", "50"), places=PLACES)
TEXT = (
    "Guide\n\n1 Safety\nWear a hat.\n\n1.1 Tides\nThe tide is fast.\n\n2 Food\nA hat is no plate."
)
GUIDE = Document(
    "guide.md",
    TEXT,
    places=tuple(Place(TEXT.index(it), it) for it in ("Guide", "1 Safety", "1.1 Tides", "2 Food")),
)
ASKED = [PastTurn("What is the rent?", "It is 900.")]


@pytest.mark.parametrize(
    ("request_", "history", "kind"),
    [
        ("Make that simpler", ASKED, "rework"),
        ("Translate this into German", ASKED, "rework"),
        ("Translate this into German", [], "transform"),
        ("Translate to French: the rent is due", [], "rework"),
        ("Translate: see page 2", [], "rework"),
        ("Please translate the whole document", ASKED, "transform"),
        ("Translate page 2", ASKED, "transform"),
        ("Quiz me", [], "gather"),
        ("Could you summarize it?", [], "summary"),
        ("Must the tenant summarize the damage?", [], "question"),
        ("Who should summarise the main points?", [], "question"),
        ("Can I shorten the lease?", [], "question"),
        ("Can I turn it off at night?", ASKED, "question"),
        ("I have questions about the deposit. How much is it?", [], "question"),
        ("What are the main points of contact?", [], "question"),
        ("Translate lease-a.pdf: into French", ASKED, "transform"),
        ("Who will translate the contract?", [], "question"),
    ],
)
def test_only_a_question_is_searched(prompter, request_, history, kind):
    planned = plan(prompter, corpus_of(prompter, LEASE), request_, history)
    assert planned.kind == kind
    assert kind == "question" or not planned.evidence.excerpts


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is the rent in LEASE-B.PDF?", "The rent is 950."),
        ("What is the rent in lease b?", "The rent is 950."),
        ("What is on page 2 of lease-b.pdf?", "Cats may not. The deposit is 350."),
        ("What about a hat in the Food section?", "A hat is no plate."),
        ("What about a hat in section 1?", "Wear a hat."),
    ],
)
def test_a_named_file_page_or_heading_narrows_the_search(prompter, question, expected):
    corpus = corpus_of(prompter, LEASE, OTHER, GUIDE)
    (excerpt,) = plan(prompter, corpus, question).evidence.excerpts
    assert corpus.index.text(excerpt) == expected


def test_a_summary_of_a_named_file_or_section_is_given_nothing_else(prompter):
    corpus = corpus_of(prompter, LEASE, OTHER, GUIDE)
    for request_, text in (
        ("Summarise lease-b.pdf", OTHER.text),
        ("Summarise the guide", TEXT),
        ("Summarise the Safety section", TEXT[TEXT.index("1 S") : TEXT.index("2 F")]),
    ):
        planned = plan(prompter, corpus, request_)
        assert list(map(corpus.index.text, planned.evidence.given)) == [text]
        assert "900" not in prompter.tokenizer.decode(list(planned.prompt.tokens))


@pytest.mark.parametrize("name", ["lease-c.pdf", "page 7"])
def test_a_summary_of_what_is_not_there_is_refused_by_name(prompter, name):
    with pytest.raises(RequestError, match=name):
        plan(prompter, corpus_of(prompter, LEASE, GUIDE), f"Summarise {name}")


def test_a_follow_up_keeps_the_file_and_the_subject_of_the_question_before(prompter):
    corpus = corpus_of(prompter, LEASE, OTHER)
    history = [PastTurn("What is the rent in lease-b.pdf?", "950."), PastTurn("Why?", "So.")]
    planned = plan(prompter, corpus, "And the deposit?", history)
    assert corpus.index.text(planned.evidence.excerpts[0]) == "The deposit is 350."
    assert "rent" in planned.query.text


@pytest.mark.parametrize(
    ("question", "history", "is_for_each"),
    [
        ("Which of these allow pets?", [], True),
        ("List the rent in each", [], True),
        ("What is the total rent across all leases?", [], True),
        ("Which leases mention a deposit?", [], True),
        ("Which is highest?", [PastTurn("What is the rent in lease-a.pdf?", "900")], True),
        ("And the deposit?", [PastTurn("Rent in each?", "…", (), Evidence("each"))], True),
        ("Which of the animals may stay?", [], False),
        ("Is the rent due each month?", [], False),
    ],
)
def test_a_question_about_each_file_is_told_from_one_about_any(
    prompter, question, history, is_for_each
):
    planned = plan(prompter, corpus_of(prompter, LEASE, OTHER), question, history)
    assert (planned.evidence.mode == "each") == is_for_each


@pytest.mark.parametrize("request_", ["Translate the document", "Quiz me"])
def test_work_on_a_long_document_covers_all_of_it_and_says_how_far_it_got(open_chats, request_):
    library, text = open_chats().library, "Waves roll in all day long.\n\n" * 60 + "End."
    ids = [library.add(Document("long.txt", text))]
    answer = library.ask(ids, request_, GenerationOptions(4, ignore_eos=True))
    assert answer.wait(120) and answer.finish_reason == "length"
    parts = [span for part in answer.evidence.sections for span in part]
    assert joined(parts) == (Passage(ids[0], 0, len(text)),)
    assert 1 < len(parts) == len(answer.preparations)
    assert all(each.text in answer.text for each in answer.preparations)
    # Every part was cut off, so none counts as covered.
    assert library.cite_evidence(answer.evidence).scope == f"It covers 0 of {len(parts)} parts."
    with stepping(library.llm.engine):
        answer = library.ask(ids, request_, GenerationOptions(50, ignore_eos=True))
        answer.cancel()
    assert answer.wait(60) and answer.finish_reason == "cancelled"
