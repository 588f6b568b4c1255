"""Several users: what they share, and what they must not learn. A token is a byte here."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.accounts.limits import Limits
from chatcore.chat import export
from chatcore.chat.cache_listing import list_cache
from chatcore.chat.options import ChatOptions
from chatcore.engine.protocol import ListTags, TakeCensus
from chatcore.errors import EngineError, LimitError, NotFoundError
from chatcore.library import cache
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.template import Message
from chatcore.llm.text_stream import TextStream
from chatcore.qa.prompts import DocumentPrefix, PromptOptions, build_prompt
from chatcore.retrieval.passages import Passage
from chatcore.store.store import Store
from rooms import SHORT, TEXT, add, answered, chats_of, guest, open_chat
from runs import swap_out
from waiting import stepping, wait_until

SECRET = "My secret is a long one: puffin, gannet, curlew, osprey, plover, petrel and dunlin."


def complete(chats, text):
    return chats.llm.generate(chats.llm.prompter.encode([Message("user", text)]), SHORT)


def refusal(act, key):
    with pytest.raises(NotFoundError) as caught:
        act(key)
    return str(caught.value)


def test_ten_questions_by_two_users_with_an_edit_and_a_regenerate_read_it_once(open_chats):
    ada = open_chats()
    bo, document_id = guest(ada, "Bo"), add(ada)
    ada.library.share(document_id, True)
    first, length = open_chat(ada, document_id)
    turns = [answered(ada, first, "First?")]
    assert add(ada, "another name.txt") == document_id
    assert [each.name for each in ada.search("").documents] == ["handout.txt"]
    places = [(ada, first), *((user, open_chat(user, document_id)[0]) for user in (ada, bo))]
    turns += [answered(*places[number % 3], f"Question {number}?") for number in range(9)]
    answer_id = bo.view(places[2][1]).turns[0].answer_id
    turns += [
        answered(*places[2], "Edited?", instead_of=answer_id),
        bo.regenerate(places[2][1], answer_id, SHORT),
    ]
    turns[-1].wait()
    assert min(reply.receipt.reused_tokens for reply in turns) >= length > len(TEXT)
    assert turns[-1].receipt.computed_tokens == 1


@pytest.mark.parametrize("tier", ["pool", "host", "disk"])
def test_the_same_private_file_is_reused_only_once_it_is_shared(open_chats, tier):
    ada = open_chats()
    bo, cy = guest(ada, "Bo"), guest(ada, "Cy")
    _, length = open_chat(ada, document_id := add(ada))
    if tier == "host":
        swap_out(ada.llm.engine)
    elif tier == "disk":
        ada.app.close()
        ada = open_chats()
        bo, cy = (chats_of(ada.app, user.owner_id) for user in (bo, cy))
    assert open_chat(bo, add(bo))[1] == length
    ada.library.share(document_id, True)
    assert open_chat(cy, document_id)[1] == 1


@pytest.mark.parametrize("is_swapped", [False, True])
def test_guessing_anothers_text_right_or_wrong_moves_every_counter_alike(open_chats, is_swapped):
    ada = open_chats()
    ada.library.share(document_id := add(ada), True)
    answered(ada, open_chat(ada, document_id)[0], SECRET)
    complete(ada, SECRET).wait()
    engine, turns = ada.llm.engine, ada.llm.tokenizer._template.turns

    def seen(name, text):
        user = guest(ada, name)
        chat_id, _ = open_chat(user, document_id)
        if is_swapped:
            swap_out(engine)
        before, num_tokenised = engine.call(TakeCensus()).totals, len(turns._tokens)
        receipts = [answered(user, chat_id, text).receipt]
        (answer := complete(user, text)).wait()
        after = engine.call(TakeCensus()).totals
        return (
            [(each.reused_tokens, each.computed_tokens) for each in (*receipts, answer.receipt)],
            (
                after.reused_tokens - before.reused_tokens,
                after.prefilled_tokens - before.prefilled_tokens,
            ),
            len(turns._tokens) - num_tokenised,
        )

    assert seen("Right", SECRET) == seen("Wrong", SECRET.replace("secret", "sparse"))


def record_tokenising(chats, monkeypatch):
    encoder, texts = chats.llm.tokenizer._encoder, []
    encode = encoder.encode
    monkeypatch.setattr(
        encoder, "encode", lambda text, **it: texts.append(text) or encode(text, **it)
    )
    return lambda wanted: sum(wanted in text for text in texts)


def test_a_document_is_tokenised_once_for_all_who_may_read_it(open_chats, monkeypatch):
    ada = open_chats()
    bo, cy = guest(ada, "Bo"), guest(ada, "Cy")
    times_tokenised = record_tokenising(ada, monkeypatch)
    ada.library.share(document_id := add(ada), True)
    for user in (ada, bo):
        answered(user, open_chat(user, document_id)[0], "Why?")
    assert times_tokenised(TEXT.strip()) == 1
    open_chat(cy, add(cy))  # A private copy of the same text must not be quicker.
    assert times_tokenised(TEXT.strip()) == 2


def test_a_private_document_before_a_shared_one_cannot_be_guessed(open_chats, monkeypatch):
    ada = open_chats()
    prompter, times_tokenised = ada.llm.prompter, record_tokenising(ada, monkeypatch)
    private = DocumentPrefix(prompter, "private", SECRET)
    prompter.tokenizer.forget()
    DocumentPrefix(prompter, "shared", "Open to all.", private)
    guess = DocumentPrefix(prompter, "shared", "Open to all.")
    before = times_tokenised(SECRET)
    build_prompt(prompter, guess, private.messages[0].content, [], 0, PromptOptions())
    assert times_tokenised(SECRET) == before + 1


def test_anothers_ids_are_refused_like_ids_that_do_not_exist(open_chats):
    ada = open_chats()
    bo, document_id = guest(ada, "Bo"), add(ada)
    chat_id, own = open_chat(ada, document_id)[0], bo.create()
    answered(ada, chat_id, "Why?")
    answer_id = ada.view(chat_id).turns[0].answer_id
    on_chat = [
        *(bo.view, bo.pause, bo.bring_back, bo.stop, bo.delete),
        lambda key: bo.ask(key, "Why?"),
        lambda key: bo.rename(key, "Mine"),
        lambda key: bo.change_documents(key, removed=[document_id]),
        lambda key: bo.find_turn(key, "a"),
        lambda key: bo.attach(key, add(bo)),
        lambda key: bo.set_options(key, ChatOptions()),
        lambda key: bo.choose_branch(key, answer_id),
        lambda key: export.as_json(bo, key),
    ]
    library = bo.library
    on_document = [
        *(library.get, library.file, library.delete, bo.start_about),
        lambda key: library.share(key, True),
        lambda key: library.prefill([key]),
        lambda key: library.ask([key], "Why?", SHORT),
        lambda key: library.picture(Passage(key, 0, 9)),
        lambda key: bo.attach(own, key),
    ]
    on_answer = [
        lambda key: bo.regenerate(own, key),
        lambda key: bo.choose_branch(own, key),
        lambda key: bo.ask(own, "Why?", instead_of=key),
    ]
    for acts, keys in (
        (on_chat, (chat_id, "f" * 32)),
        (on_document, (document_id, "f" * 32)),
        (on_answer, (answer_id, 999)),
    ):
        for act in acts:
            assert len({refusal(act, key) for key in keys}) == 1
    assert library.cite([Passage(document_id, 0, 9)]) == bo.search("Why").chats == []
    assert len(ada.view(chat_id).turns) == 1

    ada.library.share(document_id, True)
    for act in (library.delete, lambda key: library.share(key, False)):
        assert "no such" in refusal(act, document_id)


@pytest.mark.parametrize("how", ["deleted", "shared no longer"])
def test_a_shared_document_is_withdrawn_during_anothers_answer(open_chats, data_dir, how):
    ada = open_chats()
    bo, document_id = guest(ada, "Bo"), add(ada)
    ada.library.share(document_id, True)
    chat_id, _ = open_chat(bo, document_id)
    swap_out(engine := ada.llm.engine)
    run = engine._engine.runner.run
    engine._engine.runner.run = lambda plan: (
        wait_until(lambda: not engine._engine._commands.empty()) or run(plan)
    )
    reply = bo.ask(chat_id, "Heron?", GenerationOptions(300, ignore_eos=True))
    ada.library.delete(document_id) if how == "deleted" else ada.library.share(document_id, False)
    assert reply.wait(60)
    assert (reply.finish_reason, how in reply.error) == ("cancelled", True)
    assert bo.view(chat_id).documents == {} and bo.library.cite(reply.evidence.excerpts) == []
    assert f"chat:{chat_id}" not in engine.call(ListTags())
    if how == "deleted":
        assert engine.call(ListTags()) == set() and ada.app.documents.peek((document_id,)) is None
        files = [path for path in data_dir.rglob("*") if path.is_file()]
        assert not any(path.suffix == ".kv" or b"ferry" in path.read_bytes() for path in files)


def test_one_users_stop_leaves_anothers_reading(open_chats):
    ada = open_chats()
    bo, document_id = guest(ada, "Bo"), add(ada)
    ada.library.share(document_id, True)
    with stepping(ada.llm.engine):
        first, second = ada.start_about(document_id), bo.start_about(document_id)
        ada.stop(first)
    reading = bo.view(second).prefill
    wait_until(lambda: not reading.is_busy)
    assert reading.state.num_prefilled_sections == 1
    assert ada.llm.engine._engine.num_computed_tokens <= reading.state.num_tokens + 1


def test_the_map_names_only_what_is_ones_own_or_shared(open_chats):
    ada = open_chats()
    bo, shared = guest(ada, "Bo"), add(ada)
    ada.library.share(shared, True)
    chat_ids = [
        open_chat(ada, each)[0] for each in (shared, add(ada, "diary.txt", "Private words."))
    ]
    for chat_id in chat_ids:
        answered(ada, chat_id, SECRET)
    answered(bo, open_chat(bo, shared)[0], "Mine")
    entries = list_cache(bo, ada.llm.engine.call(TakeCensus()).holdings, {})
    by_name = {entry.name: entry for entry in entries}
    assert by_name.keys() == {"handout.txt", "Mine", "Someone's chat", "Someone's document"}
    assert [entry.follows for entry in entries].count(by_name["handout.txt"].key) == 2
    assert not any(chat_id in str(entries) for chat_id in chat_ids)
    assert sum(entry.blocks["pool"] for entry in entries) == len(
        ada.llm.engine._engine.tiers.unheld
    )


def test_a_user_removed_by_another_process_leaves_nothing(open_chats, data_dir, monkeypatch):
    monkeypatch.setattr("chatcore.app.app._WATCH_SECONDS", 0.01)
    ada = open_chats()
    bo = guest(ada, "Bo")
    answered(bo, open_chat(bo, document_id := add(bo))[0], SECRET)
    complete(bo, SECRET).wait()
    swap_out(ada.llm.engine)
    Accounts(Store(data_dir)).remove("bo")
    wait_until(
        lambda: not ada.llm.engine.call(ListTags()) and not ada.app.documents.peek((document_id,))
    )
    stored = b"".join(path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
    assert b"puffin" not in stored and b"ferry" not in stored


def test_limits_refuse_the_one_who_has_reached_them_and_store_nothing(open_chats):
    ada = open_chats(limits=Limits(requests=2, stored_bytes=1000))
    bo, chat_id = guest(ada, "Bo"), ada.create()
    add(ada)
    with pytest.raises(LimitError, match=r"612 bytes of the 1 kB"):
        add(ada, "more.txt", TEXT + "!")
    with pytest.raises(LimitError, match="Delete"):
        ada.ask(chat_id, "x" * 400)
    with stepping(ada.llm.engine):
        answers = [complete(user, "Hi") for user in (ada, ada, bo)]
        with pytest.raises(LimitError, match="limit is 2"):
            ada.ask(chat_id, "Why?")
    assert all(answer.wait(60) for answer in answers)
    assert (ada.view(chat_id).turns, len(ada.search("").documents)) == ([], 1)
    answered(ada, chat_id, "Why?")


def test_questions_outside_a_chat_go_with_any_of_their_documents(open_chats):
    ada = open_chats()
    ids = [
        add(ada, "a.txt", "The heron is grey. " * 60),
        add(ada, "b.txt", "The puffin dives. " * 60),
    ]
    ada.library.ask(ids, "Does the heron see the puffin?", SHORT).wait()
    assert any(tag.startswith("questions:") for tag in ada.llm.engine.call(ListTags()))
    ada.library.delete(ids[1])
    assert ada.llm.engine.call(ListTags()) <= {f"document:{ids[0]}"}


def test_a_document_deleted_while_it_is_being_opened_stays_out_of_memory(open_chats, monkeypatch):
    chats = open_chats()
    document_id, index = add(chats), cache.IndexedDocument

    def delete_then_index(*arguments):
        chats.library.delete(document_id)
        return index(*arguments)

    monkeypatch.setattr(cache, "IndexedDocument", delete_then_index)
    with pytest.raises(NotFoundError):
        chats.library.corpus([document_id])
    assert chats.library._cache.peek((document_id,)) is None


def test_deleting_clears_memory_after_the_engine_has_stopped(open_chats):
    chats = open_chats()
    chats.library.corpus([document_id := add(chats)])
    chats.llm.engine.close()
    with pytest.raises(EngineError):
        chats.library.delete(document_id)
    assert chats.library._cache.peek((document_id,)) is None


def test_those_who_ask_for_an_index_together_share_one(open_chats):
    chats = open_chats()
    document_id = add(chats, text=TEXT * 200)
    with ThreadPoolExecutor(4) as pool:
        assert (
            len(set(pool.map(lambda key: chats.library.indexes([key])[0], [document_id] * 4))) == 1
        )


def test_a_document_taken_out_as_a_question_is_asked_is_not_in_its_prompt(open_chats, monkeypatch):
    chats = open_chats()
    chat_id, _ = open_chat(chats, document_id := add(chats))
    corpus = chats.library.corpus([document_id])
    monkeypatch.setattr(
        chats.library,
        "corpus",
        lambda _: (chats.change_documents(chat_id, removed=[document_id]), corpus)[1],
    )
    assert answered(chats, chat_id, "Code word?").evidence is None


def test_a_listener_that_fails_on_the_last_token_ends_the_answer_in_error(open_chats, monkeypatch):
    llm = open_chats().llm
    monkeypatch.setattr(TextStream, "push", lambda *_: 1 / 0)
    generation = llm.generate([5, 6], GenerationOptions(1, ignore_eos=True))
    assert generation.wait(60) and generation.finish_reason == "error"
