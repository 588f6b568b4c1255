import shutil

import pytest

import tiny
from chatcore.documents import limits
from chatcore.documents.document import Document, read_document
from chatcore.engine.protocol import Sampling
from chatcore.errors import RequestError, StoreError, TooLongError
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.tags import chat_tag
from chatcore.store.store import Store
from chatcore.store.turns import save_answers
from runs import swap_out, tier_of
from waiting import stepping, wait_until

SHORT = GenerationOptions(12, ignore_eos=True)
CHAT, OTHER, THIRD = ("a" * 32, "b" * 32, "c" * 32)


def document(length, name="notes.txt", start=""):
    text = start + tiny.SAMPLE.read_text()[:length]
    return Document(name, text, text.encode())


def answered(chats, question, chat_id=CHAT, options=SHORT):
    answer = chats.ask(chat_id, question, options)
    assert answer.wait(120)
    assert not answer.error
    return answer


def read(chats, document, chat_id=CHAT):
    """Returns the length of its prefix."""
    chats.attach(chat_id, chats.library.add(document))
    (reading,) = chats.view(chat_id).prefill.parts.values()
    reading.wait()
    return reading.num_prompt_tokens


def files_holding(folder, text):
    return [
        path.name
        for path in folder.rglob("*")
        if path.is_file() and text.encode() in path.read_bytes()
    ]


def test_the_real_model_answers_from_the_sample(real_chats):
    length = read(real_chats, read_document(tiny.SAMPLE))
    answer = answered(
        real_chats, "How many beds does the bunkhouse have?", options=GenerationOptions(40)
    )
    assert "fourteen" in answer.text or "14" in answer.text
    assert answer.receipt.reused_tokens >= length
    assert answer.receipt.computed_tokens < 100
    assert "fourteen" in real_chats.library.cite(answer.evidence.sources)[0].text
    assert answer.evidence.is_supported


def test_an_answer_that_would_tokenise_differently_is_not_computed_again(real_chats):
    wild = GenerationOptions(60, Sampling(temperature=50, seed=1), ignore_eos=True)
    first = answered(real_chats, "Go on.", OTHER, wild)
    assert real_chats.llm.tokenizer._encoder.encode(first.text) != first.tokens
    wait_until(lambda: not real_chats.app.autosaver.unsaved)
    assert (
        answered(real_chats, "And?", OTHER).receipt.reused_tokens
        == first.generation.num_prompt_tokens + 59
    )


def test_ten_questions_in_three_chats_read_the_document_once(open_chats):
    chats, ids = open_chats(), (CHAT, OTHER, THIRD)
    (length,) = {read(chats, document(300, f"copy {chat_id}.txt"), chat_id) for chat_id in ids}
    assert chats.llm.engine._engine.num_computed_tokens == length + 2
    assert len(chats.search("").documents) == 1
    for index in range(10):
        assert answered(chats, f"Question {index}?", ids[index % 3]).receipt.reused_tokens >= length


def test_a_question_during_the_read_is_answered_from_excerpts_and_a_later_one_from_all(open_chats):
    chats = open_chats()
    with stepping(chats.llm.engine):
        chats.attach(CHAT, chats.library.add(document(500)))
        early = chats.ask(CHAT, "Ferry?", GenerationOptions(1))
        with pytest.raises(RequestError, match="Wait"):
            chats.ask(CHAT, "And?", SHORT)
    early.wait()
    assert (early.evidence.mode, early.generation.num_prompt_tokens < 250) == ("excerpts", True)
    wait_until(lambda: not chats.view(CHAT).prefill.is_busy)
    later = answered(chats, "Ferry?")
    assert (later.evidence.mode, later.receipt.reused_tokens > 600) == ("whole", True)


def test_a_stopped_read_goes_on_with_the_next_question(open_chats):
    chats = open_chats()
    with stepping(chats.llm.engine):
        chats.attach(CHAT, chats.library.add(document(500)))
        chats.pause(CHAT)
    reading = chats.view(CHAT).prefill
    wait_until(lambda: not reading.is_busy)
    assert not reading.state.num_prefilled_sections
    answered(chats, "Why?")
    wait_until(lambda: reading.state.num_prefilled_sections == 1)


def test_a_template_that_rewrites_old_turns_costs_one_exchange(tmp_path, open_chats):
    tiny.save_model(tmp_path, template=tiny.CHATML + "<think></think>")
    chats = open_chats(tmp_path)
    read(chats, document(100))
    previous = answered(chats, "First?")
    for turn in range(4):
        answer = answered(chats, f"Question {turn}?")
        assert answer.receipt.reused_tokens >= previous.generation.num_prompt_tokens - len(
            "<think></think>"
        )
        previous = answer


def test_forty_turns_keep_the_document_and_drop_old_turns_in_large_steps(open_chats):
    chats = open_chats()
    length, dropped = read(chats, document(250)), []
    assert 390 < length < 420
    for turn in range(40):
        assert answered(chats, f"Question {turn}?").receipt.reused_tokens >= length
        dropped.append(chats.view(CHAT).num_dropped_turns)
    assert len(chats.view(CHAT).turns) == 40
    assert 25 < dropped[-1] < 39
    assert len(set(dropped)) < 12


def test_what_cannot_fit_is_refused_with_both_sizes_and_nothing_is_lost(open_chats, monkeypatch):
    chats = open_chats()
    monkeypatch.setattr(limits, "MAX_TEXT_CHARACTERS", 1000)
    with pytest.raises(TooLongError, match=r"notes.txt has 1,900 characters.* 1,000"):
        chats.library.add(document(1900))
    assert chats.search("").documents == []
    read(chats, document(100))
    answered(chats, "First?")
    with pytest.raises(TooLongError, match="1024"):
        chats.ask(CHAT, "x" * 900, SHORT)
    assert (len(chats.view(CHAT).turns), chats.view(CHAT).num_dropped_turns) == (1, 0)


def test_a_document_cannot_give_the_template_commands(tmp_path, open_chats):
    obeying = "{% if messages[0].role == 'system' and '/think' in messages[0].content %}{{ 1 / 0 }}{% endif %}"
    tiny.save_model(tmp_path, template=obeying + tiny.CHATML)
    chats = open_chats(tmp_path)
    read(chats, document(0, start="See /think"))
    assert answered(chats, "Why?").finish_reason == "length"


def test_every_configured_end_token_stops(tmp_path, load):
    oracle = tiny.save_model(tmp_path)
    prompt = list(range(10, 30))
    tiny.edit_json(
        tmp_path / "generation_config.json",
        eos_token_id=[1, *tiny.oracle_greedy(oracle, prompt, 1)],
    )
    answer = load(tmp_path).generate(prompt, GenerationOptions(9))
    answer.wait()
    assert (answer.text, answer.finish_reason) == ("", "stop")


def test_a_chat_goes_on_after_a_restart_and_with_another_model(open_chats):
    chats = open_chats()
    read(chats, document(300))
    first = answered(chats, "First? \ud83d\0")
    chats.app.close()

    chats = open_chats()
    assert tier_of(chats.llm.engine, chat_tag(CHAT)) == "disk"
    (turn,) = chats.view(CHAT).turns
    assert (turn.question, turn.answer.text, turn.answer.finish_reason) == (
        "First? \ufffd",
        first.text,
        "length",
    )
    assert (
        answered(chats, "Second?").receipt.reused_from["disk"] >= first.generation.num_prompt_tokens
    )
    chats.app.close()

    chats = open_chats(tiny.REAL_MODEL, kv_memory=50_000_000)
    assert tier_of(chats.llm.engine, chat_tag(CHAT)) is None
    assert [turn.answer.tokens for turn in chats.view(CHAT).turns] == [(), ()]
    assert answered(chats, "Third?").receipt.reused_tokens == 0


def test_a_question_is_saved_at_once_and_a_stop_keeps_the_answer_so_far(open_chats, data_dir):
    chats = open_chats()
    with stepping(chats.llm.engine) as permits:
        answer = chats.ask(CHAT, "Why?", GenerationOptions(500, ignore_eos=True))
        assert Store(data_dir).chats().load(CHAT, "").turns[0].question == "Why?"
        permits.release(20)
        wait_until(lambda: answer.receipt.answer_tokens == 20)
        chats.llm.engine._engine._refuse_more()
    chats.app.close()
    saved = open_chats().view(CHAT).turns[0].answer
    assert (saved.text, saved.finish_reason) == (answer.text, "interrupted")


def test_an_answer_is_saved_again_only_once_it_has_grown(open_chats, monkeypatch):
    def save(database, answers, tokenizer):
        save_answers(database, answers, tokenizer)
        rounds.append([each.text for each in answers.values()])

    rounds, chats = [], open_chats()
    monkeypatch.setattr("chatcore.chat.autosave.save_answers", save)
    monkeypatch.setattr("chatcore.chat.autosave._SAVE_SECONDS", 0.01)
    with stepping(chats.llm.engine) as permits:
        answer = chats.ask(CHAT, "First?", SHORT)
        wait_until(lambda: len(rounds) > 3)
        assert [each for each in rounds if each] == [[""]]
        permits.release(8)
        wait_until(lambda: answer.text and [answer.text] in rounds)


def test_a_new_question_does_not_save_the_running_answers_early(open_chats, monkeypatch):
    def save(database, answers, tokenizer):
        save_answers(database, answers, tokenizer)
        saved.extend(answers)

    saved, chats = [], open_chats()
    monkeypatch.setattr("chatcore.chat.autosave.save_answers", save)
    monkeypatch.setattr("chatcore.chat.autosave._SAVE_SECONDS", 3600)
    with stepping(chats.llm.engine) as permits:
        running = chats.ask(CHAT, "First?", SHORT)
        wait_until(lambda: saved)
        permits.release(8)
        wait_until(lambda: running.text)
        chats.ask(OTHER, "Second?", SHORT)
        wait_until(lambda: len(saved) > 1)
        assert len(saved) == len(set(saved)) == 2


def test_a_full_disk_refuses_the_question_and_keeps_the_answer_until_there_is_room(
    open_chats, monkeypatch
):
    def no_room(_):
        raise StoreError("database or disk is full")

    chats = open_chats()
    with monkeypatch.context() as patch:
        with stepping(chats.llm.engine):
            answer = chats.ask(CHAT, "First?", SHORT)
            patch.setattr(type(chats.app.store.database), "writing", no_room)
        wait_until(lambda: answer.finish_reason and "disk is full" in chats.app.autosaver.error)
        with pytest.raises(StoreError):
            chats.ask(CHAT, "Second?", SHORT)
    wait_until(lambda: not chats.app.autosaver.unsaved)
    assert [turn.answer.text for turn in chats.view(CHAT).turns] == [answer.text]


@pytest.mark.parametrize("then", ["resident", "swapped", "another model", "no disk cache"])
def test_deleting_removes_text_file_and_kv_and_spares_the_rest(open_chats, data_dir, then):
    chats = open_chats()
    length = read(chats, document(300, start="DOCUMENT-WORD"))
    read(chats, document(300, start="DOCUMENT-WORD"), OTHER)
    answered(chats, "SECRET-WORD " * 9)
    kept = answered(chats, "Harmless?", OTHER)
    if then == "swapped":
        swap_out(chats.llm.engine)
    elif then != "resident":
        chats.app.close()
        chats = open_chats(
            **{"weights": "bfloat16"} if then == "another model" else {"disk_cache": 0}
        )
    secret = ", ".join(map(str, chats.llm.tokenizer._encoder.encode("SECRET-WORD")))
    assert files_holding(data_dir, "SECRET-WORD")
    assert then == "resident" or files_holding(data_dir, secret)

    chats.delete(CHAT)
    assert files_holding(data_dir, "SECRET-WORD") == files_holding(data_dir, secret) == []
    assert answered(chats, "SECRET-WORD " * 9, OTHER).receipt.reused_tokens >= (
        kept.generation.num_prompt_tokens if then in ("resident", "swapped") else 0
    )
    read(chats, document(300, start="DOCUMENT-WORD"), THIRD)
    assert answered(chats, "SECRET-WORD " * 9, THIRD).receipt.reused_tokens == length

    chats.library.delete(chats.search("").documents[0].id)
    assert len(chats.llm.engine._engine.tiers.tree.by_digest) == 1
    assert files_holding(data_dir, "DOCUMENT-WORD") == list(data_dir.rglob("*.kv")) == []
    assert (len(chats.view(OTHER).turns), chats.view(OTHER).documents) == (2, {})


def test_deleting_a_document_ends_its_answers_with_a_message(open_chats):
    chats = open_chats()
    read(chats, document(100))
    engine, run = chats.llm.engine, chats.llm.engine._engine.runner.run
    engine._engine.runner.run = lambda plan: (
        wait_until(lambda: not engine._engine._commands.empty()) or run(plan)
    )
    answer = chats.ask(CHAT, "Why?", SHORT)
    chats.library.delete(chats.search("").documents[0].id)
    assert answer.wait(60)
    assert (answer.finish_reason, answer.error) == ("cancelled", "The document was deleted.")


def test_kv_that_a_crash_left_behind_a_deletion_goes_at_the_next_start(open_chats, data_dir):
    chats = open_chats()
    answered(chats, "SECRET-WORD " * 9, chat_id := chats.create())
    chats.app.close()
    Store(data_dir).chats().delete(chat_id)
    assert list(data_dir.rglob("*.kv"))
    open_chats()
    assert not list(data_dir.rglob("*.kv"))


def test_chats_work_where_the_cache_folder_cannot_be_made(open_chats, data_dir):
    open_chats().app.close()
    shutil.rmtree(data_dir / "kv-cache")
    (data_dir / "kv-cache").touch()
    chats = open_chats()
    answered(chats, "Why?")
    swap_out(chats.llm.engine)
    assert "host" in answered(chats, "And?").receipt.reused_from
    chats.delete(CHAT)


def test_a_question_that_crosses_the_deletion_of_its_document_leaves_no_kv(open_chats, monkeypatch):
    chats = open_chats()
    read(chats, document(100))
    answer = chats.llm.generate
    monkeypatch.setattr(
        chats.llm,
        "generate",
        lambda *args: chats.library.delete(chats.search("").documents[0].id) or answer(*args),
    )
    late = chats.ask(CHAT, "Why?", SHORT)
    late.wait()
    assert late.error == "The document was deleted."
    assert len(chats.llm.engine._engine.tiers.tree.by_digest) == 1
