import io
import zipfile

import pytest

from chatcore.documents.document import Document
from chatcore.errors import DocumentError, NotFoundError, RequestError
from chatcore.library import watching
from chatcore.library.watching import Watcher
from rooms import add, guest, with_admin
from waiting import wait_until


def put(chats, collection_id, name, text):
    chats.collections.add(collection_id, name, lambda: Document(name, text, text.encode()))


def names(chats, collection_id, words=""):
    return [each.name for each in chats.collections.members(collection_id, words)]


def texts(chats, chat_id):
    return sorted(chats.library.get(each).text for each in chats.view(chat_id).documents)


@pytest.fixture
def leases(open_chats):
    chats = open_chats()
    collection_id = chats.collections.create("Leases")
    put(chats, collection_id, "a.txt", "Pets are welcome.")
    put(chats, collection_id, "sub/b.txt", "The rent is 900.")
    return chats, collection_id


def test_an_archives_bad_file_is_named_and_stops_no_other(leases):
    (chats, collection_id), data = leases, io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in (
            ("bad.pdf", "%PDF-1.4"),
            ("__MACOSX/._c.txt", "x"),
            ("c.txt", "Heron."),
            ("C.txt", "Gull."),
        ):
            archive.writestr(name, text)
    (problem,) = chats.collections.add_archive(collection_id, "x.zip", data.getvalue(), print)
    assert problem.startswith("bad.pdf cannot be read")
    assert names(chats, collection_id) == ["a.txt", "sub/b.txt", "x/C.txt", "x/bad.pdf", "x/c.txt"]
    assert "Heron." in texts(chats, chats.start_about_collection(collection_id))
    with pytest.raises(DocumentError, match="no ZIP archive"):
        chats.collections.add_archive(collection_id, "x.zip", b"Words", print)


def test_a_chat_follows_its_collection_and_keeps_its_ticks(leases):
    chats, collection_id = leases
    chat_id = chats.start_about_collection(collection_id)
    chats.change_documents(
        chat_id, removed=[chats.collections.members(collection_id)[0].document_id]
    )
    about_one = chats.start_about(chats.collections.members(collection_id)[1].document_id)
    put(chats, collection_id, "sub/b.txt", "The rent is 950.")
    assert texts(chats, chat_id) == texts(chats, about_one) == ["The rent is 950."]
    chats.collections.remove(collection_id, ["sub/b.txt"])
    assert texts(chats, chat_id) == []


def test_files_are_found_by_name_or_text_and_collections_by_either_name(leases):
    chats, collection_id = leases
    assert (
        names(chats, collection_id, "900 RENT")
        == names(chats, collection_id, "SUB")
        == ["sub/b.txt"]
    )
    chats.collections.rename(collection_id, "Flats")
    found = [len(chats.collections.search(words)) for words in ("flat", "b.txt", "leases", "%")]
    assert found == [1, 1, 0, 0]


def test_deleting_erases_its_files_but_not_one_that_was_also_added_alone(leases, data_dir):
    chats, collection_id = leases
    alone = add(chats, "a.txt", "Pets are welcome.")
    chats.collections.delete(collection_id)
    assert [each.id for each in chats.search("").documents] == [alone]
    stored = b"".join(path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
    assert b"Pets are" in stored and b"The rent" not in stored and b"Leases" not in stored


def test_others_read_a_collection_only_while_it_is_shared_and_never_change_it(leases):
    ada, collection_id = leases
    with_admin(ada)
    bo = guest(ada, "Bo")
    with pytest.raises(NotFoundError):
        bo.start_about_collection(collection_id)
    ada.collections.share(collection_id, True)
    put(ada, collection_id, "c.txt", "Added later.")
    chat_id = bo.start_about_collection(collection_id)
    assert len(ids := list(bo.view(chat_id).documents)) == 3
    for change in (
        lambda: bo.collections.rename(collection_id, "Mine"),
        lambda: bo.collections.remove(collection_id, ["a.txt"]),
        lambda: bo.collections.share(collection_id, False),
        lambda: bo.collections.delete(collection_id),
        lambda: put(bo, collection_id, "d.txt", "Mine."),
    ):
        with pytest.raises((NotFoundError, RequestError)):
            change()
    ada.collections.share(collection_id, False)
    assert not (bo.view(chat_id).documents or bo.library.describe(ids) or bo.collections.search(""))


def test_a_watched_folder_is_read_only_where_it_changed_and_never_written(
    open_chats, tmp_path, monkeypatch
):
    chats, read, reading = open_chats(), [], watching.read_document
    monkeypatch.setattr(
        watching,
        "read_document",
        lambda path, *rest: read.append(path.name) or reading(path, *rest),
    )
    (folder := tmp_path / "inbox").mkdir()
    for name, text in (
        ("a.txt", "One."),
        ("b.txt", "Two."),
        ("bad.pdf", "%PDF-1.4"),
        (".hidden", "x"),
    ):
        (folder / name).write_text(text)
    (watcher := Watcher(folder, lambda: chats.collections)).catch_up()
    chat_id = chats.start_about_collection(watcher.collection_id)
    (folder / "a.txt").write_text("Uno.")
    (folder / "b.txt").rename(folder / "c.txt")
    before = {path: path.stat().st_ctime_ns for path in [folder, *folder.iterdir()]}
    Watcher(folder, lambda: chats.collections).catch_up()  # As after a restart
    assert read == ["a.txt", "b.txt", "bad.pdf", "a.txt", "c.txt"]
    assert texts(chats, chat_id) == ["Two.", "Uno."]
    assert before == {path: path.stat().st_ctime_ns for path in [folder, *folder.iterdir()]}
    folder.rename(tmp_path / "unplugged")
    with pytest.raises(RequestError, match="not there"):
        watcher.catch_up()
    folder.mkdir()
    with pytest.raises(RequestError, match="is empty"):
        watcher.catch_up()
    with pytest.raises(RequestError, match="would come back"):
        chats.library.delete(next(iter(chats.view(chat_id).documents)))
    assert names(chats, watcher.collection_id) == ["a.txt", "bad.pdf", "c.txt"]


def test_a_file_saved_into_a_watched_folder_arrives_by_itself(open_chats, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    (folder / "a.txt").write_text("One.")
    (chats := open_chats()).app.watch(folder)
    (collection,) = chats.collections.search("inbox")
    wait_until(lambda: names(chats, collection.id))
    (folder / "b.txt").write_text("Two.")
    wait_until(lambda: names(chats, collection.id) == ["a.txt", "b.txt"], 30)


def test_watching_a_file_or_the_data_folder_is_refused_at_once(chatcore, tmp_path):
    for folder, cause in ((tmp_path / "none", "is not one"), (tmp_path, "keeps its own files")):
        code, _, told = chatcore("serve", "--watch", folder, "--data-dir", tmp_path / "data")
        assert code and cause in " ".join(told.split())
