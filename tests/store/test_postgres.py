"""What only a database on a server has. `make test-all` runs the store's other tests on it too."""

import threading
from contextlib import closing

import pytest

from chatcore.errors import NotFoundError, StoreError
from chatcore.store.store import Store
from chatcore.store.turns import SavedAnswer, save_answers
from rooms import add, answered, open_chat, with_admin

pytestmark = [pytest.mark.slow, pytest.mark.sqlite]
CHAT = "a" * 32


def test_backup_and_restore_move_everything_to_a_server_and_back(
    open_chats, chatcore, postgres, data_dir, tmp_path
):
    def contents(folder):
        with closing(Store(folder)) as store:
            chat = store.chats().load(chat_id, chats.llm.tokenizer.fingerprint)
            file = store.documents().read_file(document_id)
            return (
                chat.turns,
                chat.document_ids,
                file,
                store.accounts.all(),
                store.count_bytes("local"),
            )

    with_admin(chats := open_chats())
    answered(chats, chat_id := open_chat(chats, document_id := add(chats))[0], "Где цапля?")
    url, on_server, back, archive = (
        postgres.new_url(),
        tmp_path / "b",
        tmp_path / "c",
        tmp_path / "x.zip",
    )
    for source, target, options in (
        (data_dir, on_server, ["--database", url]),
        (on_server, back, []),
    ):
        assert not chatcore("backup", archive, "--overwrite", "--data-dir", source)[0]
        assert not chatcore("restore", archive, "--data-dir", target, *options)[0]
        assert contents(target) == contents(data_dir)
    assert (
        not list(on_server.glob("chatcore.db*"))
        and "Ada" in chatcore("users", "list", "--data-dir", on_server)[1]
    )
    with closing(Store(on_server)) as store:
        assert store.chats().add_turn(chat_id, None, "More", 0, "") == 4
    assert "is not empty" in chatcore(
        "restore", archive, "--data-dir", tmp_path / "d", "--database", url
    )[2].replace("\n", " ")
    with pytest.raises(StoreError, match="chatcore restore --database"):
        Store(data_dir, url)


def test_a_crash_of_the_server_loses_nothing_and_needs_no_restart(postgres, tmp_path):
    with closing(Store(tmp_path, postgres.new_url())) as store:
        store.chats().create(CHAT)
        answer_id = store.chats().add_turn(CHAT, None, "Kept?", 0, "Title")
        postgres.control("stop", "-m", "immediate")
        with pytest.raises(StoreError, match="Cannot use the database") as caught:
            store.chats().ids()
        assert "secret" not in str(caught.value)
        postgres.start()
        evidence = {"mode": "whole", "sections": [], "false_quotes": ["\0", "\\u0000", "\ud83d"]}
        save_answers(
            store.database, {answer_id: SavedAnswer("Yes\0", "stop", evidence=evidence)}, ""
        )
        (turn,) = store.chats().load(CHAT, "").turns
        assert (turn.question, turn.answer.evidence["false_quotes"]) == (
            "Kept?",
            ["", "\\u0000", "\ufffd"],
        )
        with pytest.raises(NotFoundError):
            store.chats().require("\0")


def test_one_users_write_holds_up_no_other_but_a_deletion_waits(postgres, tmp_path):
    with closing(Store(tmp_path, postgres.new_url())) as store:
        store.accounts.add("bo", "Bo", None)
        removal = threading.Thread(target=store.remove_owner, args=["bo"])
        with store.database.about("local").writing():
            store.chats("bo").create(CHAT)
            removal.start()
            removal.join(0.5)
            assert removal.is_alive() and store.accounts.all()
        removal.join()
        assert not store.accounts.all()


@pytest.mark.parametrize(
    ("url", "cause"), [("mysql://x/y", "such as postgresql"), ("nonsense", "such as postgresql")]
)
def test_a_bad_address_is_refused_and_not_remembered(tmp_path, url, cause):
    with pytest.raises(StoreError, match=cause):
        Store(tmp_path, url)
    assert not list(tmp_path.iterdir())
