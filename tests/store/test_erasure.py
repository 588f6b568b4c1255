"""A file is erased only on the record of a deletion, and such a record is always carried out."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.engine.protocol import ListTags
from chatcore.errors import JobError, NotFoundError, StoreError
from chatcore.jobs.form import Form
from chatcore.jobs.journal import Journal
from chatcore.store.documents import StoredDocument
from chatcore.store.erasure import STORED, Eraser
from chatcore.store.store import Store
from rooms import TEXT, add
from traces import files_holding
from waiting import stepping, wait_until

RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0"
HANDOUT = json.loads((RELEASE / "expected.json").read_text())["document"]


def stored_files(data_dir):
    paths = (path for name in ("documents", "jobs") for path in (data_dir / name).rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def put_back_older(database):
    with closing(Store(database.parent)) as store:
        store.documents().add(
            "digest", b"# Tides\n\nHigh.", StoredDocument("new.md", "", "# Tides\n\nHigh.", [], {})
        )
        store.jobs().add("new.csv", b"text\nHeron\n")
    next(database.parent.glob("*.backup")).replace(database)


@pytest.mark.parametrize(
    ("mishap", "found", "name"),
    [
        (Path.unlink, "1 document and 3 jobs", "Recovered - Gull Rock"),
        (
            lambda database: database.write_bytes(b""),
            "1 document and 3 jobs",
            "Recovered - Gull Rock",
        ),
        (put_back_older, "1 document and 1 job", "Recovered - Tides.txt"),
    ],
)
@pytest.mark.sqlite
def test_files_that_the_database_does_not_list_are_kept_told_and_taken_back(
    data_dir, chatcore, tiny_model, tmp_path, mishap, found, name
):
    shutil.copytree(RELEASE / "data", data_dir)
    mishap(data_dir / "chatcore.db")
    before = stored_files(data_dir)
    (question := tmp_path / "a.txt").write_text(TEXT)
    options = ("--data-dir", data_dir, "--model", tiny_model[0], "--max-tokens", 2)
    code, _, err = chatcore("ask", question, "-q", "Why?", *options)
    assert code == 0 and found in err and "chatcore recover" in err

    code, out, _ = chatcore("recover", "--data-dir", data_dir)
    assert code == 0 and name in out
    assert before.items() <= stored_files(data_dir).items()
    with closing(Store(data_dir)) as store:
        (listed,) = store.documents().search("Recovered")
        assert not listed.is_shared and store.documents().get(listed.id).places
        assert store.documents().get(HANDOUT["id"]).text == HANDOUT["text"]
        assert all(job.input.exists() for job in store.jobs().all())
    assert "nothing to recover" in chatcore("recover", "--data-dir", data_dir)[1]


def test_recovering_names_what_it_cannot_read_and_lists_a_second_copy(data_dir, chatcore):
    (data_dir / "documents").mkdir(parents=True)
    for letter, content in zip("abc", (b"%PDF-1.7 cut off", b"Heron", b"Heron"), strict=True):
        (data_dir / "documents" / f"{letter * 32}.original").write_bytes(content)
    code, out, err = chatcore("recover", "--data-dir", data_dir)
    assert (code, out.count("Recovered - Heron.txt")) == (1, 2) and f"{'a' * 32}.original" in err
    assert len(stored_files(data_dir)) == 3


@pytest.mark.sqlite
def test_a_log_without_its_database_is_not_discarded(data_dir, tmp_path):
    with closing(Store(data_dir)) as store:
        store.chats().create("a" * 32)
        shutil.copytree(data_dir, copy := tmp_path / "copy")
    (copy / "chatcore.db").rename(moved := tmp_path / "moved")
    with pytest.raises(StoreError, match="missing or empty"):
        Store(copy)
    moved.rename(copy / "chatcore.db")
    assert "a" * 32 in Store(copy).all_ids()


def test_a_deletion_that_a_crash_cut_short_ends_at_the_next_start(
    data_dir, open_chats, monkeypatch
):
    chats = open_chats()
    chat_id, kept = chats.start_about(document_id := add(chats)), add(chats, "kept.txt", "Kept.")
    chats.ask(chat_id, "Why?").cancel()
    chats.app.close()
    with monkeypatch.context() as patch:
        patch.setattr(Eraser, "finish", lambda *_: True)
        chats.app.store.documents().delete(document_id)
    assert files_holding(data_dir, "ferry")
    chats = open_chats()
    assert files_holding(data_dir, "ferry") == [] and chats.llm.engine.call(ListTags()) == set()
    assert chats.library.file(kept)[1] == b"Kept."


@pytest.mark.sqlite
def test_text_that_a_reader_holds_in_the_log_goes_once_it_lets_go(
    data_dir, open_chats, monkeypatch
):
    monkeypatch.setattr("chatcore.app.app._WATCH_SECONDS", 0.05)
    monkeypatch.setattr("chatcore.store.erasure._PATIENCE_SECONDS", 0.01)
    chats = open_chats()
    document_id = add(chats)
    with chats.app.store.database.reading() as session:
        session.connection().exec_driver_sql("SELECT * FROM documents").all()
        chats.library.delete(document_id)
        with pytest.raises(NotFoundError):
            chats.library.get(document_id)
        assert chats.app.store.eraser.pending(*STORED)
    wait_until(lambda: not chats.app.store.eraser.pending(*STORED))
    assert files_holding(data_dir, "ferry") == []


@pytest.mark.sqlite
def test_deleting_reaches_the_copy_that_an_upgrade_keeps(data_dir):
    shutil.copytree(RELEASE / "data", data_dir)
    words = HANDOUT["text"].splitlines()[-1][-40:]
    with closing(Store(data_dir)) as store:
        (copy,) = data_dir.glob("*.backup")
        assert copy.name in files_holding(data_dir, words)
        store.documents().delete(HANDOUT["id"])
        store.remove_owner(store.accounts.by_name("guest").id)
        (branched,) = store.chats().search("Île", 9)
        store.chats().delete(branched.id)
    for deleted in (words, "How many beds", "Dogs and drones"):
        assert files_holding(data_dir, deleted) == []
    with closing(sqlite3.connect(copy)) as old:
        left = "SELECT version_num, title, name FROM alembic_version, chats, accounts"
        assert old.execute(left).fetchall() == [("0001", "What is a puffin?", "admin")]


@pytest.mark.sqlite
def test_an_upgrade_erases_the_notes_that_outlived_their_document(data_dir):
    shutil.copytree(RELEASE / "data", data_dir)
    sections = [[["f" * 32, 0, 9]], [[HANDOUT["id"], 0, 9]]]
    evidence = {"mode": "summary", "notes": ["OUTLIVED", "STILL WANTED"], "sections": sections}
    with closing(sqlite3.connect(data_dir / "chatcore.db")) as old, old:
        old.execute("UPDATE messages SET grounding = ? WHERE id = 2", [json.dumps(evidence)])
    Store(data_dir).close()
    assert files_holding(data_dir, "OUTLIVED") == []
    assert "chatcore.db" in files_holding(data_dir, "STILL WANTED")


def test_a_running_job_loses_the_passages_of_a_deleted_document(data_dir, open_chats):
    chats = open_chats()
    queue, document_id = chats.app.start_jobs(), add(chats)
    job = queue.add(chats.owner_id, "rows.csv", b"text\n" + b"What is the code word?\n" * 2000)
    queue.fill_in(
        chats.owner_id, job.id, Form("ask", "text", document_id=document_id, max_tokens=2)
    )
    with stepping(chats.llm.engine) as permits:
        queue.run(chats.owner_id, job.id)
        wait_until(
            lambda: (
                permits.release()
                or f"jobs/{job.id}/results.jsonl" in files_holding(data_dir, "heron")
            )
        )
    chats.library.delete(document_id)
    wait_until(lambda: not chats.app.store.eraser.pending(*STORED))
    assert files_holding(data_dir, "heron") == []
    assert "answer" in next(Journal(job.journal).results())


def test_a_journal_loses_only_an_unfinished_last_line(tmp_path):
    journal, start = Journal(tmp_path / "journal"), b'{"format": 1}\n{"row": 1}\n'
    journal.path.write_bytes(damaged := start + b'{"ro\0\n{"row": 3}\n')
    with pytest.raises(JobError, match=r"Line 3 .* is damaged"), journal.adding({}):
        pass
    assert journal.path.read_bytes() == damaged
    journal.path.write_bytes(start + b'{"ro')
    with journal.adding({}):
        assert journal.path.read_bytes() == start


def test_a_removed_users_things_count_as_gone_before_they_are_erased(data_dir, monkeypatch):
    store = Store(data_dir)
    accounts = Accounts(store)
    bo = accounts.join(accounts.invitation(), "Bo")
    store.chats(bo.id).create(chat_id := "f" * 32)
    assert store.all_ids() >= {bo.id, chat_id}
    monkeypatch.setattr(store.eraser, "finish", lambda _="": False)
    accounts.remove("Bo")
    assert not store.all_ids() & {bo.id, chat_id}
    store.close()


def test_an_erasure_that_is_stuck_hides_its_subject_and_holds_up_no_other(open_chats, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    chats = open_chats()
    jobs, chat_id = chats.app.store.jobs(), chats.create()
    chats.rename(chat_id, "DOOMED TITLE")
    job = jobs.add("rows.csv", b"text\nJOB WORD")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", refuse)
        with pytest.raises(StoreError, match=r"not all of it is erased yet.*Permission denied"):
            jobs.delete(job)
        chats.delete(chat_id)
        assert jobs.all() == files_holding(job.folder.parents[1], "DOOMED TITLE") == []
    assert chats.app.store.eraser.finish() and not job.folder.exists()


@pytest.mark.parametrize("how", ["after a recovery", "under the last release"])
@pytest.mark.sqlite
def test_a_job_loses_the_passages_of_a_document_that_was_deleted(chatcore, data_dir, how):
    shutil.copytree(RELEASE / "data", data_dir)
    (journal,) = (
        each for each in data_dir.glob("jobs/*/results.jsonl") if '"start"' in each.read_text()
    )
    with closing(sqlite3.connect(data_dir / "chatcore.db")) as old, old:
        (form,) = (
            json.loads(each) for (each,) in old.execute("SELECT form FROM jobs") if '"ask"' in each
        )
        old.execute("PRAGMA foreign_keys = ON")
        old.execute("DELETE FROM documents WHERE id = ?", [form["document_id"]])
    if how == "after a recovery":
        (data_dir / "chatcore.db").unlink()
        chatcore("recover", "--data-dir", data_dir)
        with closing(Store(data_dir)) as store:
            for other in (
                each for each in store.documents().search("") if each.id != form["document_id"]
            ):
                store.documents().delete(other.id)
            assert '"start"' in journal.read_text()
            store.documents().delete(form["document_id"])
    Store(data_dir).close()
    assert '"start"' not in journal.read_text() and '"answer"' in journal.read_text()
