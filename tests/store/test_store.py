import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select, text

from chatcore.errors import RequestError, StoreError
from chatcore.store import upgrade
from chatcore.store.documents import StoredDocument
from chatcore.store.store import Store
from chatcore.store.tables import Base, MessageRow
from chatcore.store.turns import SavedAnswer, save_answers

CHAT = "a" * 32


@pytest.fixture
def store(data_dir):
    with closing(Store(data_dir)) as store:
        store.chats().create(CHAT)
        store.chats().add_turn(CHAT, None, "Première question: 100% _sure_?", 0, "First")
        yield store


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_give_the_declared_schema(store):
    with store.database.reading() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
        )


@pytest.mark.sqlite
def test_sqlite_has_its_log_and_foreign_keys(store):
    with store.database.reading() as session:
        assert session.scalar(text("PRAGMA journal_mode")) == "wal"
        assert session.scalar(text("PRAGMA foreign_keys")) == 1


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer release"),
        ("DROP TABLE alembic_version", "not a Chatcore database"),
        (None, "not a database"),
    ],
)
@pytest.mark.sqlite
def test_a_database_that_we_do_not_know_is_refused_untouched(store, data_dir, statement, cause):
    store.close()
    path = data_dir / "chatcore.db"
    sql(path, statement) if statement else path.write_bytes(b"Not SQLite. " * 100)
    before, names = path.read_bytes(), sorted(data_dir.iterdir())
    with pytest.raises(StoreError, match=cause):
        Store(data_dir)
    assert (path.read_bytes(), sorted(data_dir.iterdir())) == (before, names)


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def add(last_line):
        folder = shutil.copytree(upgrade.MIGRATIONS, tmp_path / "migrations 100%")
        (folder / "versions" / "0099.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            "revision, down_revision = '0099', '0005'\n"
            "def upgrade():\n"
            "    with op.batch_alter_table('chats', recreate='always') as table:\n"
            "        table.add_column(sa.Column('mood', sa.Text))\n"
            f"    {last_line}\n"
        )
        monkeypatch.setattr(upgrade, "MIGRATIONS", folder)

    return add


@pytest.mark.sqlite
def test_a_database_is_backed_up_before_it_is_migrated(store, data_dir, add_migration):
    add_migration("pass")
    document = store.documents().add("digest", b"a", StoredDocument("a.txt", "", "a", [], {}))
    store.chats().change_documents(CHAT, [document.id], [])
    chat = Store(data_dir).chats().load(CHAT, "")  # Dropping the old table must not cascade.
    assert (len(chat.turns), chat.document_ids) == (1, [document.id])
    (backup,) = data_dir.glob("*.backup")
    assert backup.stat().st_mode & 0o077 == 0
    assert sql(backup, "SELECT version_num, COUNT(*) FROM alembic_version, messages") == [
        ("0005", 2)
    ]
    assert sql(
        data_dir / "chatcore.db", "SELECT version_num, mood FROM alembic_version, chats"
    ) == [("0099", None)]


@pytest.mark.sqlite
def test_a_failed_migration_changes_nothing(store, data_dir, add_migration):
    add_migration("op.execute('nonsense')")
    with pytest.raises(StoreError):
        Store(data_dir)
    assert "mood" not in str(sql(data_dir / "chatcore.db", "SELECT sql FROM sqlite_master"))


def test_many_writers_at_once_lose_nothing(store, data_dir):
    def write(writer):
        with closing(Store(data_dir)) as own:
            document = own.documents().add(
                "digest", b"same", StoredDocument("a.txt", "", "same", [], {})
            )
            own.chats().create(f"{writer:032}")
            for _ in range(10):
                own.chats().add_turn(f"{writer:032}", None, "Why?", 0, "Why?")
            return document.id

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(write, range(6)))) == 1
    with store.database.reading() as session:
        assert session.scalar(select(func.count(MessageRow.id))) == 2 + 6 * 10 * 2


def test_a_branch_leaves_the_other_stored(store):
    first = store.chats().load(CHAT, "").turns[0].answer_id
    store.chats().add_turn(CHAT, first, "Abandoned", 0, "")
    edited = store.chats().add_turn(CHAT, first, "Edited", 0, "")
    save_answers(store.database, {edited: SavedAnswer("Yes", "stop", tokens=(7, 2**31))}, "mine")
    assert [turn[:3] for turn in store.chats().load(CHAT, "mine").turns[1:]] == [
        ("Edited", edited, SavedAnswer("Yes", "stop", tokens=(7, 2**31)))
    ]
    assert store.chats().search("abandoned", 9)


def test_a_very_long_chat_can_be_deleted(store):
    with store.database.writing() as session:
        session.add_all(
            MessageRow(id=n, parent_id=n - 1, chat_id=CHAT, role="user", text="", created_at=0)
            for n in range(3, 2500)
        )
    store.chats().delete(CHAT)
    with store.database.reading() as session:
        assert session.scalar(select(func.count(MessageRow.id))) == 0


@pytest.mark.parametrize(
    ("words", "is_found"),
    [
        ("PREMIÈRE", True),
        ("QUESTION", True),
        ("100% _s", True),
        ("ÈRE QUESTION: 100% _SURE_?", True),
        ("1%e", False),
        ("s_re", False),
        ("è*e", False),
        ("*ère", False),
        ("è?e", False),
        ("è[r]e", False),
        ("' OR 1 --", False),
        pytest.param("é" * 50_000, False, id="long"),
    ],
)
def test_search_takes_words_as_they_are(store, words, is_found):
    assert bool(store.chats().search(words, 9)) == is_found


def test_the_count_of_stored_bytes_follows_answers_and_deletions(store):
    before = store.count_bytes("local")
    store.chats().create("other")
    answer_id = store.chats().add_turn("other", None, "é?", 0, "")
    for written in ("Y", "Yés."):
        save_answers(store.database, {answer_id: SavedAnswer(written)}, "")
    assert store.count_bytes("local") == before + len("é?Yés.".encode())
    store.chats().delete("other")
    assert store.count_bytes("local") == before == len("Première question: 100% _sure_?".encode())


@pytest.mark.parametrize("word", ["Report", "Отчёт"])
def test_a_name_that_is_typed_whole_is_listed_first(store, word):
    names = [f"{word} {number}.txt" for number in (1, 2, 11, 21)]
    for name in names:
        store.documents().add(name, b"a", StoredDocument(name, "", "a", [], {}))
    found = store.documents().search(names[0].lower(), 3)
    assert [each.name for each in found] == [names[0], names[3], names[2]]


def test_another_owner_sees_nothing(store, data_dir):
    document = store.documents().add("digest", b"a", StoredDocument("a.txt", "", "a", [], {}))
    chats, documents = store.chats("other"), store.documents("other")
    assert chats.search("", 9) == documents.search("", 9) == []
    for act in (
        lambda: chats.load(CHAT, ""),
        lambda: chats.rename(CHAT, "x"),
        lambda: chats.delete(CHAT),
        lambda: documents.delete(document.id),
    ):
        with pytest.raises(RequestError, match="no such"):
            act()
    assert store.chats().load(CHAT, "").turns


def test_empty_chats_are_not_listed_and_do_not_pile_up(store, monkeypatch):
    monkeypatch.setattr("chatcore.store.chats._MAX_EMPTY_CHATS", 2)
    store.chats().create("with options")
    store.chats().set_options("with options", {"instructions": "Be brief."})
    for number in range(6):
        store.chats().create(str(number))
    assert store.all_ids() == {"local", CHAT, "with options", "3", "4", "5"}
    listed = [chat.id for chat in store.chats().search("", 9)]
    assert store.chats().ids() == listed[::-1] == [CHAT, "with options"]
