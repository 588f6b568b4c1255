"""What the page relies on a chat to do."""

import tiny
from chatcore.chat import export
from chatcore.chat.options import ChatOptions
from chatcore.llm.text_stream import TextStream
from rooms import SHORT, add, answered
from waiting import stepping, wait_until

CHAT, OTHER = "a" * 32, "b" * 32


def test_a_chat_with_only_instructions_is_listed(open_chats):
    chats = open_chats()
    chats.set_options(CHAT, ChatOptions("Be brief."))
    assert [each.id for each in chats.search("").chats] == [CHAT]


def test_words_that_stand_apart_are_found(open_chats):
    answered(chats := open_chats(), CHAT, "When does the ferry leave on Sundays?")
    assert [len(chats.search(words).chats) for words in ("sundays FERRY", "ferry heron")] == [1, 0]


def test_detaching_does_not_stop_another_chats_reading(open_chats):
    chats = open_chats()
    document_id = add(chats, text=tiny.SAMPLE.read_text())
    with stepping(chats.llm.engine) as permits:
        for chat_id in (CHAT, OTHER):
            chats.attach(chat_id, document_id)
        permits.release(1000)
        chats.change_documents(CHAT, removed=[document_id])
    prefill = chats.view(OTHER).prefill
    wait_until(lambda: not prefill.is_busy)
    assert prefill.state.num_prefilled_sections == prefill.state.num_sections


def test_a_paused_summary_goes_on_and_counts_every_section(open_chats):
    chats = open_chats()
    chats.attach(CHAT, document_id := add(chats, text=tiny.SAMPLE.read_text()))
    with stepping(chats.llm.engine):
        answer = chats.ask(CHAT, "Summarise this document.", SHORT)
        wait_until(lambda: answer.preparations)
        chats.pause(CHAT)
    wait_until(lambda: all(each.finish_reason for each in answer.preparations))
    assert answer.is_paused and not answer.finish_reason
    stages = [answer.status]
    chats.prefill(CHAT)
    assert answer.wait(120) and answer.finish_reason == "length"
    (index,) = chats.library.indexes([document_id])
    assert len(answer.evidence.notes) == len(index.sections) > 1
    assert answer.stage not in stages


def test_an_answer_stopped_inside_code_is_exported_closed_and_marked(open_chats, monkeypatch):
    monkeypatch.setattr(TextStream, "push", lambda *_: "````python\nprint(1)")
    chats = open_chats()
    with stepping(chats.llm.engine) as permits:
        answer = chats.ask(CHAT, "Code, please.", SHORT)
        permits.release()
        wait_until(lambda: answer.text)
        monkeypatch.setattr(TextStream, "push", lambda *_: "")
        chats.stop(CHAT)
    answer.wait()
    code, _, rest = export.as_markdown(chats, CHAT).partition("print(1)\n````\n")
    assert "````python" in code and "Stopped" in rest
