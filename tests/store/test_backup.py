import contextlib
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.errors import StoreError
from chatcore.store.backup import back_up
from chatcore.store.documents import StoredDocument
from chatcore.store.restore import restore
from chatcore.store.store import Store
from traces import files_holding

RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0" / "data"


def quietly(*_):
    pass


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def add(store, word):
    return (
        store.documents()
        .add(word[:64], word.encode(), StoredDocument(f"{word[:9]}.txt", "", word[:64], [], {}))
        .id
    )


@pytest.fixture
def archive(data_dir, tmp_path):
    back_up(shutil.copytree(RELEASE, data_dir), path := tmp_path / "backup.zip", quietly)
    return path


@pytest.mark.sqlite
def test_a_folder_comes_back_whole_and_without_its_cache(chatcore, data_dir, tmp_path):
    shutil.copytree(RELEASE, data_dir)
    (data_dir / "documents" / f"{'0' * 32}.original").write_text("Unlisted, but not to be lost.")
    before, archive, target = contents(data_dir), tmp_path / "b.zip", tmp_path / "new" / "data"
    (data_dir / "kv-cache").mkdir()
    (data_dir / "kv-cache" / "a.kv").touch()
    code, out, err = chatcore("backup", archive, "--data-dir", data_dir)
    assert (code, "Saving" in err) == (
        0,
        True,
    ) and "3 chats, 1 document, 2 accounts and 3 jobs" in out
    assert contents(data_dir) == before | {Path("kv-cache/a.kv"): b""}
    assert "--overwrite" in chatcore("backup", archive, "--data-dir", data_dir)[2]
    assert (
        "inside the data folder"
        in chatcore("backup", data_dir / "b.zip", "--data-dir", data_dir)[2]
    )
    assert "no database" in chatcore("backup", tmp_path / "c.zip", "--data-dir", target)[2]

    target.mkdir(parents=True)
    (target / "choices.json").write_text("{}")  # As `make setup` leaves it
    code, out, err = chatcore("restore", archive, "--data-dir", target)
    assert (code, "unpacking" in err) == (0, True) and "3 chats" in out
    after = contents(target)
    assert after.pop(Path("choices.json")) and after.keys() == before.keys()
    assert all(after[path] == before[path] for path in before if path.name != "chatcore.db")
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in (archive, target, target / "chatcore.db")
    )
    code, _, err = chatcore("restore", archive, "--data-dir", target)
    assert (code, "holds data" in err, list(target.parent.iterdir())) == (1, True, [target])


def test_what_happens_during_a_backup_is_wholly_in_it_or_wholly_not(data_dir, tmp_path):
    def meanwhile(*_):
        if not done:
            done.append(add(store, "LATE"))
            for document in store.documents().search("DOOMED"):
                store.documents().delete(document.id)
            store.jobs().delete(doomed)
            store.jobs().change(restarted, state="draft")
            restarted.journal.unlink()

    with closing(Store(data_dir)) as store:
        done, kept = [], add(store, "KEPT")
        add(store, "DOOMED")
        doomed, restarted = (store.jobs().add("a.csv", word) for word in (b"DOOMED", b"text"))
        restarted.journal.write_text("{}\n")
        store.jobs().change(restarted, state="done")
        assert back_up(data_dir, tmp_path / "b.zip", meanwhile)[1] == []
    restore(tmp_path / "b.zip", tmp_path / "new", quietly)
    with closing(Store(tmp_path / "new")) as store:
        assert [each.id for each in store.documents().search("")] == [kept]
        assert [(job.id, job.state) for job in store.jobs().all()] == [(restarted.id, "draft")]
        assert not any(store.strays())
    assert files_holding(tmp_path / "new", "DOOMED") == []


def test_a_lost_file_is_named_and_its_text_still_saved(data_dir, tmp_path):
    with closing(Store(data_dir)) as store:
        (data_dir / "documents" / f"{add(store, 'Heron')}.original").unlink()
    saved, lost = back_up(data_dir, tmp_path / "b.zip", quietly)
    assert (saved.num_documents, len(lost)) == (1, 1) and "Heron.txt is missing" in lost[0]


@pytest.mark.sqlite
def test_any_damage_is_refused_or_changes_nothing(archive, tmp_path):
    restore(archive, tmp_path / "sound", quietly)
    sound, rng, target = archive.read_bytes(), random.Random(0), tmp_path / "new" / "data"
    directory = range(sound.index(b"PK\x01\x02"), len(sound))
    damaged = [b"", b"Not a backup", sound[:-1], sound[: len(sound) // 2], sound[100:]]
    for position in (*rng.sample(range(len(sound)), 40), *rng.sample(directory, 120)):
        damaged.append(flipped := bytearray(sound))
        flipped[position] ^= 1 << rng.randrange(8)
    num_refused = 0
    for data in damaged:
        archive.write_bytes(data)
        try:
            restore(archive, target, quietly)
        except StoreError as error:
            assert "damaged" in str(error) and not list(target.parent.glob("*"))
            num_refused += 1
        else:  # The bit was in a date, or in another field that is not used.
            assert contents(target) == contents(tmp_path / "sound")
            shutil.rmtree(target)
    assert num_refused > len(damaged) // 2


def change_members(archive, change, lists_them=True):
    with zipfile.ZipFile(archive) as old:
        members = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(members.pop("backup.json"))
    change(members, manifest)
    if lists_them:
        manifest["files"] = {name: len(data) for name, data in members.items()}
    with zipfile.ZipFile(archive, "w") as new:
        for name, data in (members | {"backup.json": json.dumps(manifest)}).items():
            new.writestr(name, data)


def with_database(change):
    return lambda members, _: members.update({"chatcore.db": change(members["chatcore.db"])})


@pytest.mark.parametrize(
    ("change", "lists_them", "cause"),
    [
        (lambda _, manifest: manifest.update(format=2), True, "newer release"),
        (with_database(lambda data: data.replace(b"0001", b"9999")), True, "newer release"),
        (with_database(lambda data: data[:-8192]), True, "damaged"),
        (with_database(lambda _: b""), True, "damaged"),
        (lambda members, _: members.update({"../outside": b""}), True, "damaged"),
        (lambda members, _: members.pop(max(members)), False, "damaged"),
    ],
)
@pytest.mark.sqlite
def test_a_sound_zip_of_the_wrong_things_is_refused(archive, tmp_path, change, lists_them, cause):
    change_members(archive, change, lists_them)
    with pytest.raises(StoreError, match=cause):
        restore(archive, tmp_path / "new" / "data", quietly)
    assert not list(tmp_path.glob("new/*"))


@pytest.mark.sqlite
def test_a_killed_restore_leaves_no_folder_and_can_be_run_again(archive, tmp_path):
    target = tmp_path / "new" / "data"
    program = (
        "import os, sys, pathlib; from chatcore.store.restore import restore;"
        "restore(*map(pathlib.Path, sys.argv[1:]), lambda done, total: done == total and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", program, archive, target]).returncode == 9
    assert not target.exists()
    assert restore(archive, target, quietly).num_jobs == 3
    assert list(target.parent.iterdir()) == [target]


def test_neither_holds_a_file_in_memory(data_dir, tmp_path):
    with closing(Store(data_dir)) as store:
        add(store, "x" * 40_000_000)
    with contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        back_up(data_dir, tmp_path / "b.zip", quietly)
        restore(tmp_path / "b.zip", tmp_path / "new", quietly)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000


@pytest.mark.parametrize("mishap", ["damaged", "lost"])
@pytest.mark.sqlite
def test_a_good_archive_is_not_replaced_after_a_mishap(chatcore, data_dir, tmp_path, mishap):
    with closing(Store(data_dir)) as store:
        store.jobs().add("rows" + "." * 60, b"text\na")
    archive, database = tmp_path / "b.zip", data_dir / "chatcore.db"
    assert chatcore("backup", archive, "--data-dir", data_dir)[0] == 0
    if mishap == "lost":
        database.unlink()
        Store(data_dir).close()
    else:
        with closing(sqlite3.connect(database)) as raw:
            ((page,),) = raw.execute(
                "SELECT rootpage FROM sqlite_master WHERE name = 'answer_tokens'"
            )
        with database.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(bytes(4096))
    status, _, told = chatcore("backup", archive, "--overwrite", "--data-dir", data_dir)
    assert status == 1 and "`chatcore recover`" in told
    assert "1 job" in chatcore("restore", archive, "--data-dir", tmp_path / "new")[1]


@pytest.mark.parametrize("deleted", ["a job", "a user"])
def test_what_is_deleted_during_a_backup_is_in_it_whole_or_not_at_all(data_dir, tmp_path, deleted):
    store = Store(data_dir)
    accounts = Accounts(store)
    owner_id = accounts.join(accounts.invitation(), "Bo").id
    job = store.jobs(owner_id).add("rows.csv", b"text\na")
    for name in "abc" if deleted == "a user" else "":
        store.documents(owner_id).add(name, b"x", StoredDocument(name, "", "x", [], {}))
    acts = [
        lambda: accounts.remove("Bo") if deleted == "a user" else store.jobs(owner_id).delete(job)
    ]
    back_up(data_dir, tmp_path / "b.zip", lambda *_: acts and acts.pop()())
    store.close()
    contents = restore(tmp_path / "b.zip", tmp_path / "new", lambda *_: None)
    assert contents[1:] == ((0, 0, 0) if deleted == "a user" else (0, 1, 1))
    with closing(Store(tmp_path / "new")) as restored:
        assert not any(restored.strays())
