import pytest

import tiny
from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.chat import Chat
from chatcore.chat.reading import Reading
from chatcore.documents.document import Document, read_document
from chatcore.errors import RequestError, TooLongError
from serving import stepping

SHORT = AnswerOptions(12, ignore_eos=True)


def document(length, name="notes.txt"):
    return Document(name, tiny.SAMPLE.read_text()[:length])


def answered(chat, question, options=SHORT):
    answer = chat.ask(question, options)
    assert answer.wait(120)
    assert not answer.error
    return answer


def read(assistant, document):
    chat = Chat(assistant)
    chat.attach(document)
    chat.reading.progress.wait()
    return chat, chat.reading.progress.num_prompt_tokens


def test_the_real_model_answers_from_the_sample(real_assistant):
    chat, length = read(real_assistant, read_document(tiny.SAMPLE))
    answer = answered(chat, "How many beds does the bunkhouse have?", AnswerOptions(40))
    assert "fourteen" in answer.text or "14" in answer.text
    assert answer.receipt.reused_tokens >= length
    assert answer.receipt.computed_tokens < 20


def test_ten_questions_in_three_chats_read_the_document_once(tiny_model, load):
    assistant = load(tiny_model[0])
    chats = [read(assistant, document(300, f"copy {index}.txt")) for index in range(3)]
    length = chats[0][1]
    assert assistant.engine.num_computed_tokens == length + 2
    for index in range(10):
        assert answered(chats[index % 3][0], f"Question {index}?").receipt.reused_tokens >= length


def test_a_question_during_the_read_waits_for_it(tiny_model, load):
    assistant = load(tiny_model[0])
    chat = Chat(assistant)
    with stepping(assistant.engine):
        chat.attach(document(700))
        answer = chat.ask("Why?", AnswerOptions(1))
        with pytest.raises(RequestError, match="Wait"):
            chat.ask("And?", SHORT)
    answer.wait()
    assert assistant.engine.num_computed_tokens < answer.num_prompt_tokens + 32


def test_a_stopped_read_goes_on_with_the_next_question(tiny_model, load):
    assistant = load(tiny_model[0])
    chat = Chat(assistant)
    with stepping(assistant.engine):
        chat.attach(document(700))
        chat.stop()
    chat.reading.progress.wait()
    assert chat.reading.progress.finish_reason == "cancelled"
    answered(chat, "Why?")
    chat.reading.progress.wait()
    assert chat.reading.progress.finish_reason == "length"


def test_a_template_that_rewrites_old_turns_costs_one_exchange(tmp_path, load):
    tiny.save_model(tmp_path, template=tiny.CHATML + "<think></think>")
    chat, _ = read(load(tmp_path), document(100))
    previous = answered(chat, "First?")
    for turn in range(4):
        answer = answered(chat, f"Question {turn}?")
        assert answer.receipt.reused_tokens >= previous.num_prompt_tokens - len("<think></think>")
        previous = answer


def test_forty_turns_keep_the_document_and_drop_old_turns_in_large_steps(tiny_model, load):
    chat, length = read(load(tiny_model[0]), document(250))
    assert 390 < length < 420
    dropped = []
    for turn in range(40):
        assert answered(chat, f"Question {turn}?").receipt.reused_tokens >= length
        dropped.append(chat.num_dropped_turns)
    assert len(chat.turns) == 40
    assert 25 < dropped[-1] < 39
    assert len(set(dropped)) < 12


def test_what_cannot_fit_is_refused_with_both_sizes_and_nothing_is_lost(tiny_model, load):
    assistant = load(tiny_model[0])
    with pytest.raises(TooLongError, match=r"notes.txt is too long.* 2\d\d\d tokens.* 1024"):
        Reading(assistant, document(1900))
    chat, _ = read(assistant, document(100))
    answered(chat, "First?")
    with pytest.raises(TooLongError, match="1024"):
        chat.ask("x" * 900, SHORT)
    assert (len(chat.turns), chat.num_dropped_turns) == (1, 0)


def test_a_document_cannot_give_the_template_commands(tmp_path, load):
    obeying = "{% if messages[0].role == 'system' and '/think' in messages[0].content %}{{ 1 / 0 }}{% endif %}"
    tiny.save_model(tmp_path, template=obeying + tiny.CHATML)
    chat, _ = read(load(tmp_path), Document("notes.txt", "See /think"))
    assert answered(chat, "Why?").finish_reason == "length"


def test_every_configured_end_token_stops(tmp_path, load):
    oracle = tiny.save_model(tmp_path)
    prompt = list(range(10, 30))
    tiny.edit_json(
        tmp_path / "generation_config.json",
        eos_token_id=[1, *tiny.oracle_greedy(oracle, prompt, 1)],
    )
    answer = load(tmp_path).answer(prompt, AnswerOptions(9))
    answer.wait()
    assert (answer.text, answer.finish_reason) == ("", "stop")
