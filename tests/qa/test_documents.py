"""Long documents, several documents, and what stands under an answer. A token is a byte here."""

from collections import Counter

import pytest

from chatcore.documents.document import Document, Place, parse_document
from chatcore.engine.protocol import EngineInfo
from chatcore.errors import TooLongError
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.answer import Answer
from chatcore.qa.evidence import Evidence
from chatcore.qa.excerpts import quote
from chatcore.qa.prompts import DocumentPrefix
from chatcore.retrieval import search
from runs import Run, text
from waiting import stepping, wait_until

SHORT = GenerationOptions(5, ignore_eos=True)
CHAT, OTHER = "a" * 32, "b" * 32
BIRDS = ["heron", "puffin", "gannet", "curlew", "osprey", "plover", "petrel", "dunlin"]


def book():
    pages = [
        f"The {bird} nests here. " + "Waves roll in all day long. " * 8 + "\n\n" for bird in BIRDS
    ]
    places = tuple(
        Place(len("".join(pages[:n])), f"page {n + 1}", n + 1) for n in range(len(pages))
    )
    return Document("birds.pdf", "".join(pages).strip(), places=places)


def answered(chats, question, chat_id=CHAT):
    reply = chats.ask(chat_id, question, SHORT)
    assert reply.wait(120) and not reply.error
    return reply


def attach(chats, document, chat_id=CHAT):
    chats.attach(chat_id, chats.library.add(document))
    reading = chats.view(chat_id).prefill
    wait_until(lambda: not reading.is_busy)
    return reading


def test_a_long_document_is_read_once_in_sections_and_each_question_gets_its_own(open_chats):
    chats = open_chats()
    state = attach(chats, book()).state
    assert state.num_prefilled_sections == state.num_sections == 8
    for page in (7, 2, 7):
        reply = answered(chats, f"Where is the {BIRDS[page - 1]}?")
        cited = chats.library.cite_evidence(reply.evidence)
        assert f"birds.pdf, page {page}," in cited.scope
        assert (
            chats.library.cite(reply.evidence.excerpts)[0].text
            == f"The {BIRDS[page - 1]} nests here."
        )
        assert reply.receipt.reused_tokens > 370
    assert answered(chats, "And why is that?").evidence.given == reply.evidence.given
    assert answered(chats, "Is there a heron?").evidence.given != reply.evidence.given
    assert chats.view(CHAT).num_dropped_turns >= 2


def test_idle_reading_keeps_to_its_share_and_the_rest_is_read_on_first_use(open_chats, monkeypatch):
    chats = open_chats()
    monkeypatch.setattr(EngineInfo, "cache_tokens", 4 * 900)
    reading = attach(chats, book())
    assert reading.state.num_prefilled_sections == 2
    assert answered(chats, "Where is the dunlin?").evidence.mode == "excerpts"
    wait_until(lambda: not reading.is_busy)
    assert answered(chats, "Where does the dunlin nest?").evidence.mode == "section"


def test_background_reading_gives_way_and_loses_nothing(tiny_model, load):
    engine = load(tiny_model[0]).engine
    with stepping(engine) as permits:
        reading = Run(engine, text(0, 1000), 0, is_background=True)
        wait_until(lambda: engine._engine.scheduler.running)
        question = Run(engine, text(1, 5), 9)
        permits.release(10)
        question.wait()
        assert engine._engine.num_computed_tokens <= 16 + 5 + 8
    assert reading.wait().finished.reason == "length"
    assert engine._engine.num_computed_tokens == 1000 + 5 + 8


def test_a_summary_covers_every_section(open_chats):
    chats, prompts = open_chats(), []
    submit = chats.llm.engine.submit
    chats.llm.engine.submit = lambda request, *rest: (
        prompts.append(request) or submit(request, *rest)
    )
    document_id = chats.library.add(Document("long.txt", "\n\n".join([book().text] * 2)))
    reply = chats.library.ask([document_id], "Summarise it.", SHORT)
    wait_until(lambda: reply.stage.startswith(("Summarising", "Joining")))
    assert reply.wait(120) and not reply.error
    sections = [part for (part,) in reply.evidence.sections]
    assert [0, *(part.end for part in sections)] == [
        *(part.start for part in sections),
        len(chats.library.get(document_id).text),
    ]
    assert (
        len(reply.evidence.notes)
        == len(sections)
        == sum(bool(each.shared_spans) for each in prompts)
    )
    joined = "".join(
        chats.llm.tokenizer.decode(each.prompt) for each in prompts if not each.shared_spans
    )
    assert all(note.replace("\0", "") in joined for note in reply.evidence.notes)
    assert len(prompts) > len(sections) + 1, "the notes were not joined in stages"


def test_a_summary_can_be_refused_or_stopped(open_chats):
    chats = open_chats()
    attach(chats, book())
    with pytest.raises(TooLongError):
        chats.ask(CHAT, "Summarise it" + "!" * 600, SHORT)
    assert chats.view(CHAT).turns == []
    with stepping(chats.llm.engine):
        reply = chats.ask(CHAT, "Summarise it.", SHORT)
        chats.stop(CHAT)
    assert reply.wait(60) and reply.finish_reason == "cancelled"
    wait_until(lambda: not chats.app.autosaver.unsaved and not chats.llm.engine._engine._active)


def test_a_summarys_notes_are_saved_as_they_come(open_chats):
    def has_saved_a_note():
        stored = chats.app.store.chats().load(CHAT, "").turns[0].answer
        return stored.evidence and stored.evidence["notes"]

    chats = open_chats()
    attach(chats, book())
    with stepping(chats.llm.engine):
        reply = chats.ask(CHAT, "Summarise it.", SHORT)
        wait_until(lambda: chats.app.autosaver._saved)
        reply.add_note("Birds nest.")
        wait_until(has_saved_a_note, seconds=20)
        chats.stop(CHAT)


def test_a_summarys_notes_go_with_its_document(open_chats):
    chats = open_chats()
    attach(chats, book())
    answered(chats, "Summarise it.")
    wait_until(lambda: not chats.app.autosaver.unsaved)
    assert len(chats.view(CHAT).turns[0].answer.evidence["notes"]) == 8
    chats.library.delete(*chats.view(CHAT).documents)
    assert chats.view(CHAT).turns[0].answer.evidence["notes"] == []


def test_notes_are_not_saved_again_after_their_document_is_deleted(open_chats):
    chats = open_chats()
    attach(chats, book())
    reply = answered(chats, "Summarise it.")
    chats.library.delete(*chats.view(CHAT).documents)
    chats.app.autosaver.watch(chats.view(CHAT).turns[0].answer_id, reply, chats.owner_id)
    wait_until(lambda: not chats.app.autosaver.unsaved)
    assert chats.view(CHAT).turns[0].answer.evidence["notes"] == []


def test_a_named_page_is_the_excerpt(open_chats):
    chats = open_chats()
    attach(chats, book())
    (excerpt,) = chats.library.cite(answered(chats, "What is on page 3?").evidence.excerpts)
    (given,) = chats.library.cite(answered(chats, "Summarise page 3").evidence.given)
    for each in (excerpt, given):
        assert (each.place, each.text[:10]) == ("page 3", "The gannet")


def test_a_long_excerpt_is_cut_between_words(open_chats):
    chats, text = open_chats(), "Incomprehensibilities notwithstanding " * 20
    attach(chats, Document("long.pdf", text.strip(), places=(Place(0, "page 1", 1),)))
    (excerpt,) = answered(chats, "What is on page 1?").evidence.excerpts
    assert excerpt.end < len(text) // 2 and text[excerpt.end] == " "


def test_an_answer_about_a_page_that_is_not_there_is_unsupported(open_chats, monkeypatch):
    monkeypatch.setattr(Answer, "text", "The gannet nests here.")
    chats = open_chats()
    attach(chats, book())
    assert answered(chats, "What is on page 3?").evidence.is_supported
    assert not answered(chats, "What is on page 99?").evidence.is_supported


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("Bird,Nests\nheron,4\npuffin,90\n", "Bird | Nests\npuffin | 90"),
        ("A list.\n\nBird | Nests\n--|--\nheron | 4\npuffin | 90", "Bird | Nests\npuffin | 90"),
        ("Herons, too, nest.\n\nA puffin, though, dives.", "A puffin, though, dives."),
    ],
)
def test_a_row_is_quoted_below_its_header(open_chats, text, quoted):
    chats = open_chats()
    corpus = chats.library.corpus([chats.library.add(parse_document("a.txt", text.encode()))])
    assert quote(corpus, corpus.index.passages[-1:]) == [quoted]


def test_a_longer_text_is_followed_by_examples_of_its_own_sentences(real_llm):
    sentences = [
        f"In the year {1900 + n} the keeper counted {n} herons on the northern slope of the rock."
        for n in range(45)
    ]
    messages = DocumentPrefix(real_llm.prompter, "a", " ".join(sentences)).messages
    assert [message.content for message in messages[3::2]] == [sentences[15], sentences[30]]
    assert f"{sentences[15]}\n\nQuestion: " in messages[2].content
    assert len(DocumentPrefix(real_llm.prompter, "a", " ".join(sentences[:9])).messages) == 2


def test_a_document_gained_midway_leaves_the_first_cached(open_chats):
    chats = open_chats()
    first = attach(chats, Document("a.txt", "The heron is grey. " * 5)).state.num_tokens
    answered(chats, "Heron?")
    (both,) = attach(chats, Document("b.txt", "The puffin dives.")).parts.values()
    assert both.receipt.reused_tokens >= first
    reply = answered(chats, "Is the puffin a heron?")
    assert reply.receipt.reused_tokens >= both.num_prompt_tokens
    assert {each.name for each in chats.library.cite(reply.evidence.excerpts)} == {
        "a.txt",
        "b.txt",
    }

    # A long one has sections of its own, and leaves both as they are.
    reading = attach(chats, book())
    assert reading.state.num_sections == 9 and next(iter(reading.parts.values())) is both
    for document_id in list(chats.view(CHAT).documents)[1:]:
        chats.change_documents(CHAT, removed=[document_id])
    assert answered(chats, "Heron?").receipt.reused_tokens >= first


def test_an_excerpt_is_sent_again_as_it_was_and_its_spans_outlive_a_restart(open_chats):
    chats = open_chats()
    attach(chats, Document("a.txt", "The heron is grey. The puffin dives."))
    first = answered(chats, "Heron?")
    assert "The heron is grey.\n\nQuestion: Heron?" in chats.llm.tokenizer.decode(
        first.generation._request.prompt
    )
    chats.app.close()
    chats = open_chats()
    assert Evidence.from_json(chats.view(CHAT).turns[0].answer.evidence) == first.evidence
    assert answered(chats, "Puffin?").receipt.reused_tokens >= first.generation.num_prompt_tokens


def test_thanks_get_no_excerpt_and_no_warning(open_chats):
    chats = open_chats()
    attach(chats, book())
    answered(chats, "Where is the heron?")
    cited = chats.library.cite_evidence(answered(chats, "OK, thanks!").evidence)
    assert not cited.warnings and not cited.sources
    assert answered(chats, "Thanks, and the puffin?").evidence.excerpts
    assert answered(chats, f"Thanks\n{'-' * 100}\nWhere is the gannet?").evidence.excerpts


def test_each_further_document_costs_the_same_and_only_the_last_corpus_is_kept(
    open_chats, monkeypatch
):
    def counted(name, function, size):
        return lambda *args, **it: costs.update({name: size(*args)}) or function(*args, **it)

    chats, costs, totals = open_chats(), Counter(), []
    tokenizer, engine = chats.llm.tokenizer, chats.llm.engine
    monkeypatch.setattr(search, "terms_of", counted("indexed", search.terms_of, len))
    tokenizer.count = counted("counted", tokenizer.count, lambda texts: len("".join(texts)))
    tokenizer.encode_chat = counted("prompts", tokenizer.encode_chat, lambda *_: 1)
    engine.submit = counted("requests", engine.submit, lambda *_: 1)
    for number in range(60):
        attach(chats, Document(f"{number}.txt", f"Word{number:02} is here."))
        if number % 20 == 19:
            totals.append(costs + Counter(computed=engine._engine.num_computed_tokens))
    first, last = totals[0], totals[2] - totals[1]
    assert len(first) == 5 and all(last[name] <= 1.1 * first[name] for name in first)
    assert [len(ids) for ids in chats.app.documents._corpora] == [1, 60]
    (best, *_) = chats.library.cite(answered(chats, "Word37?").evidence.excerpts)
    assert best.name == "37.txt"


def test_deleting_a_document_leaves_the_notes_on_another(open_chats):
    def noted():
        evidence = Evidence.from_json(chats.view(CHAT).turns[0].answer.evidence)
        return [
            (citation.name, note) for citation, note in chats.library.cite_evidence(evidence).notes
        ]

    chats = open_chats()
    attach(chats, Document("first.txt", book().text[:1000]))
    attach(chats, book())
    answered(chats, "Summarise it.")
    wait_until(lambda: not chats.app.autosaver.unsaved)
    before, (first, second) = noted(), chats.view(CHAT).documents
    chats.library.delete(first)
    assert noted() == [each for each in before if each[0] == "birds.pdf"] != before
    chats.change_documents(CHAT, removed=[second])
    assert noted()
    chats.library.delete(second)
    assert chats.view(CHAT).turns[0].answer.evidence["notes"] == []
