"""On a real file system that is full, deleting works and all else names the disk."""

import contextlib
import subprocess

import httpx
import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.documents.document import Document
from chatcore.engine.protocol import ListTags
from chatcore.store.store import Store
from rooms import PASSWORD, add, answered, guest, open_chat
from runs import swap_out
from traces import files_holding
from waiting import wait_until


@pytest.fixture
def data_dir(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = f"mount -t tmpfs -o size=32m tmpfs '{disk}'"
    if subprocess.run(command, shell=True, capture_output=True).returncode:
        pytest.skip("Mounting a small disk needs root on Linux")
    yield disk / "data"
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(data_dir):
    with contextlib.suppress(OSError), (data_dir.parent / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def test_a_room(open_chats, serve_room, data_dir, monkeypatch):
    chats = open_chats()
    url, ada, _ = serve_room(chats)
    cy = guest(chats, "Cy")
    add(cy, "cy.txt", "GUESTS WORD")
    # Its text is larger than the usual reserve, and its file small, as that of a DOCX is.
    large = chats.library.add(Document("large.docx", "LARGE WORD " * 450_000, b"PK"))
    chat_id, _ = open_chat(chats, small := add(chats))
    answered(chats, chat_id, "CHATS WORD?")
    swap_out(chats.llm.engine)
    table = {"file": ("rows.csv", "text\n" + "JOBS WORD\n" * 300)}
    job = ada.post("/batch", files=table).headers["Location"]
    chats.app.store.database.truncate_log(1)
    fill(data_dir)

    monkeypatch.setattr("tempfile.tempdir", str(data_dir.parent))
    for refused in (
        ada.post("/batch", files=table),
        ada.post("/batch", files={"file": ("rows.csv", "text\n" * 1_000_000)}),
        ada.post(job, data={"action": "run"}, files={"examples": ("a.csv", "text,label\na,b\n")}),
        ada.post(f"/page/chats/{chat_id}/documents?name=a.txt", content=b"Heron"),
        ada.post(f"/page/chats/{chat_id}/documents?name=a.txt", content=b"Heron" * 1_000_000),
        ada.put(f"/page/chats/{chat_id}/title", json={"title": "New"}),
    ):
        assert refused.status_code == 507 and "The disk that holds" in refused.text
    ada.post(job, data={"action": "run", "kind": "classify", "column": "text", "labels": "a,b"})
    wait_until(lambda: "is full" in ada.get(f"{job}/progress").json()["text"])
    assert "is full" in ada.get(f"{job}/results?form=xlsx").text

    with httpx.Client(base_url=url) as later:
        assert later.post("/sign-in", data={"name": "ada", "password": PASSWORD}).is_redirect
        assert later.post("/page/chats").is_success
        for word, delete in (
            ("CHATS WORD", lambda: later.delete(f"/page/chats/{chat_id}")),
            ("LARGE WORD", lambda: later.delete(f"/page/documents/{large}")),
            ("ferry", lambda: later.delete(f"/page/documents/{small}")),
            ("JOBS WORD", lambda: later.post(job, data={"action": "delete"})),
            ("GUESTS WORD", lambda: later.post("/room/remove", data={"name": "Cy"})),
        ):
            fill(data_dir)
            assert files_holding(data_dir, word)
            assert delete().status_code < 400 and files_holding(data_dir, word) == []
    assert chats.llm.engine.call(ListTags()) == set() and not list(data_dir.rglob("*.kv"))


def test_it_starts_is_backed_up_and_removes_a_user(chatcore, open_chats, data_dir, tmp_path):
    with contextlib.closing(Store(data_dir)) as store:
        accounts = Accounts(store)
        bo = accounts.join(accounts.invitation(), "Bo")
        store.chats(bo.id).create("f" * 32)
        last = None
        for _ in range(500):  # Together they are larger than the reserve.
            last = store.chats(bo.id).add_turn("f" * 32, last, "GUESTS WORD " * 800, 0, "Long")
    fill(data_dir)
    assert chatcore("backup", tmp_path / "b.zip", "--data-dir", data_dir)[0] == 0
    fill(data_dir)
    assert (
        "The disk that holds"
        in chatcore("backup", data_dir.parent / "b.zip", "--data-dir", data_dir)[2]
    )
    assert (
        "free. Nothing was restored."
        in chatcore("restore", tmp_path / "b.zip", "--data-dir", data_dir.parent / "new")[2]
    )
    assert chatcore("users", "remove", "Bo", "--yes", "--data-dir", data_dir)[0] == 0
    assert files_holding(data_dir, "GUESTS WORD") == []
    fill(data_dir)
    chats = open_chats()
    chats.delete(chats.create())
