"""What any release has stored opens, whole, in this one."""

import json
import runpy
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.app.app import App
from chatcore.chat.export import as_json
from chatcore.jobs.form import batch_of
from chatcore.store.restore import restore
from chatcore.store.store import Store
from rooms import answered, chats_of
from serving import serving

HERE = Path(__file__).parent
RELEASES = ["0.1.0", "0.2.0"]
# Backups, each with the release whose data it holds. Never make one again.
BACKUPS = [("0.1.0", "backup-format-1.zip"), ("0.2.0", "0.2.0/backup.zip")]


def holds(now, then):
    """A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize(
    ("release", "backup"), [*((release, None) for release in RELEASES), *BACKUPS]
)
def test_its_data_folder_opens_whole_and_goes_on(
    release, backup, data_dir, load, tiny_model, monkeypatch
):
    check(
        HERE / release,
        backup and HERE / backup,
        data_dir,
        partial(load, tiny_model[0]),
        monkeypatch,
    )


@pytest.mark.slow
def test_what_the_next_release_will_leave_here_opens_too(tmp_path, load, tiny_model, monkeypatch):
    runpy.run_path(str(HERE / "make.py"))["main"](folder := tmp_path / "next")
    for number, backup in enumerate([None, folder / "backup.zip"]):
        check(
            folder, backup, tmp_path / f"opened {number}", partial(load, tiny_model[0]), monkeypatch
        )


def check(folder, backup, data_dir, load_llm, monkeypatch):
    expected = json.loads((folder / "expected.json").read_text())
    if backup:
        restore(backup, data_dir, lambda *_: None)
    else:
        shutil.copytree(folder / "data", data_dir)
    with closing(Store(data_dir)) as store, closing(App(load_llm(), store)) as room:
        accounts = Accounts(store)
        assert accounts.check_password("admin", expected["password"], "::1").is_admin
        assert accounts.holder_of_key(expected["guests key"]).name == "guest"
        accounts.require_invitation(expected["invitation"])
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: expected["made at"])
            assert accounts.signed_in_as(expected["guests sign-in"]).name == "guest"

        for name, exports in expected["chats"].items():
            chats = chats_of(room, accounts.named(name).id)
            document = expected["document"]
            assert chats.library.get(document["id"]).text == document["text"]
            assert chats.library.file(document["id"])[1].decode().strip() == document["text"]
            assert sorted(chats.ids()) == sorted(exports)
            for chat_id, export in exports.items():
                assert holds(as_json(chats, chat_id), export)
                answered(chats, chat_id, "And then?")
                assert len(as_json(chats, chat_id)["turns"]) == len(export["turns"]) + 1

        admin = chats_of(room, accounts.named("admin").id)
        for key, kept in expected.get("collections", {}).items():
            found = [admin.collections.get(key), *admin.collections.members(key)]
            assert [list(each) for each in found] == kept

        jobs = store.jobs(accounts.named("admin").id).all()
        assert [job.id for job in jobs] == list(expected["jobs"])
        for job in jobs:
            batch = batch_of(job)
            found = {"name": job.name, "state": job.state, "rows": list(batch.rows_so_far())}
            assert holds(found, expected["jobs"][job.id]) and found["rows"]
            batch.journal.require_same(batch.stamp)  # So that it could go on, with its model

        # The server comes last, since it takes up the jobs.
        if responses := expected.get("responses"):
            with serving(admin) as url:
                for key, body in responses.items():
                    assert holds(httpx.get(f"{url}/v1/responses/{key}", timeout=60).json(), body)
