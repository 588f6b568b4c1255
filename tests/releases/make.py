"""Makes this release's data folder, and a backup of it.

    PYTHONPATH=tests python tests/releases/make.py tests/releases/VERSION

Run it once, at a release that changes a stored format. The folders are never made again.
"""

import json
import shutil
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx

from chatcore.accounts.accounts import Accounts
from chatcore.app.app import App
from chatcore.chat.export import as_json
from chatcore.chat.options import ChatOptions
from chatcore.documents.document import parse_document, read_document
from chatcore.jobs.form import Form, batch_of
from chatcore.llm.llm import LLM
from chatcore.settings import Settings
from chatcore.store.backup import back_up
from chatcore.store.store import Store
from rooms import chats_of
from serving import serving
from waiting import wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = Path(__file__).parents[2] / "data" / "sample.md"
PASSWORD = "only for this test"
FILES = {
    "flat 1.txt": b"The rent is 850 euros a month. Cats are welcome.",
    "old/flat 2.txt": b"The rent is 990 euros a month. No pets may be kept.",
    "orders.csv": b"Order,Port,Fee\n1,Cork,310\n2,Oban,95.5\n3,Cork,40\n",
    "torn.pdf": b"%PDF-1.4",
}
TOOL = {"type": "function", "name": "count_puffins", "parameters": {"type": "object"}}


def ask(chats, chat_id, question, **options):
    chats.ask(chat_id, question, can_wait=True, **options).wait()
    wait_until(lambda: not chats.app.autosaver.unsaved)


def hold_chats(admin, guest):
    document_id = admin.library.add(read_document(SAMPLE))
    admin.library.share(document_id, True)
    branched = admin.start_about(document_id)
    admin.set_options(branched, ChatOptions("Be brief.", temperature=0, max_tokens=40))
    ask(admin, branched, "How many beds does the bunkhouse have?")
    ask(admin, branched, "Are dogs allowed?")
    ask(
        admin,
        branched,
        "When does the ferry leave?",
        instead_of=admin.view(branched).turns[-1].answer_id,
    )
    admin.rename(branched, "Île ⛴")
    for chats, chat_id in ((admin, admin.create()), (guest, guest.start_about(document_id))):
        chats.set_options(chat_id, ChatOptions(temperature=0, max_tokens=20))
        ask(chats, chat_id, "What is a puffin?")
    return document_id


def keep_collections(admin, guest):
    collections = admin.collections
    shared, watched = collections.create("Flats"), collections.create("Post", "/srv/post")
    for name, data in FILES.items():
        collections.add(shared, name, partial(parse_document, name, data))
    collections.add(watched, "notice.txt", lambda: parse_document("a.txt", b"Closed."), "7 1 1")
    collections.share(shared, True)
    ids = {each.name: each.document_id for each in collections.members(shared)}
    flats, orders = guest.start_about_collection(shared), admin.start_about(ids["orders.csv"])
    guest.change_documents(flats, removed=[ids["orders.csv"]])
    ask(guest, flats, "List the rent in each file")
    ask(admin, orders, "What is the total fee?")
    return {
        key: [list(collections.get(key)), *map(list, collections.members(key))]
        for key in (shared, watched)
    }


def store_responses(admin, document_id):
    """One chain has a cited answer and then a tool's call."""
    content = [
        {"type": "input_file", "file_id": f"file-{document_id}"},
        {"type": "input_text", "text": "When does the ferry leave?"},
    ]
    common = {"temperature": 0, "max_output_tokens": 40}
    with serving(admin) as url, httpx.Client(base_url=f"{url}/v1", timeout=600) as client:

        def respond(**fields):
            return client.post("responses", json=common | fields).raise_for_status().json()["id"]

        cited = respond(input=[{"role": "user", "content": content}])
        call = {"tools": [TOOL], "tool_choice": "required"}
        called = respond(input="Count them.", previous_response_id=cited, **call)
        return {key: client.get(f"responses/{key}").json() for key in (cited, called)}


def run_jobs(chats, document_id):
    queue = chats.app.start_jobs()

    def begin(texts, form):
        job = queue.add(chats.owner_id, f"{form.kind}.csv", "\n".join(["text", *texts]).encode())
        queue.run(chats.owner_id, queue.fill_in(chats.owner_id, job.id, form).id)
        return queue.get(chats.owner_id, job.id)

    for job in (
        begin(["Are dogs allowed?"], Form("ask", "text", document_id=document_id, max_tokens=20)),
        begin(["A bed costs 32 euros."], Form("extract", "text", fields="price:integer")),
    ):
        wait_until(lambda job=job: queue.get(chats.owner_id, job.id).state == "done")
    examples = [("The ferry is late", "travel"), ("I saw a puffin", "birds")]
    job = begin(["A gull", "A ship"], Form("classify", "text", examples=examples))
    wait_until(lambda: queue.get(chats.owner_id, job.id).state == "done" and not queue._busy_owners)
    queue.correct(chats.owner_id, job.id, {1: "birds"})
    wait_until(lambda: queue.get(chats.owner_id, job.id).state == "done")
    job = begin(
        [f"{n} puffins flew by" for n in range(60)], Form("classify", "text", examples=examples)
    )
    wait_until(lambda: any(batch_of(job).rows_so_far()))
    queue.pause(chats.owner_id, job.id)
    wait_until(lambda: not queue._busy_owners)
    return {
        job.id: {"name": job.name, "state": job.state, "rows": list(batch_of(job).rows_so_far())}
        for job in chats.app.store.jobs(chats.owner_id).all()
    }


def main(target):
    settings = Settings(target / "data", MODEL, disk_cache=0)
    target.mkdir()
    with (
        closing(Store(settings.data_dir)) as store,
        closing(App(LLM(settings), store)) as room,
    ):
        accounts = Accounts(store)
        admin = accounts.set_up(accounts.set_up_secret(), "admin", PASSWORD)
        guest = accounts.join(accounts.invitation(), "guest")
        chats = {each.name: chats_of(room, each.id) for each in (admin, guest)}
        document_id = hold_chats(chats["admin"], chats["guest"])
        expected = {
            "password": PASSWORD,
            "invitation": accounts.invitation(),
            "guests key": accounts.make_key(guest, "test"),
            "guests sign-in": accounts.sign_in(guest),
            "made at": time.time(),
            "document": {"id": document_id, "text": chats["admin"].library.get(document_id).text},
            "collections": keep_collections(chats["admin"], chats["guest"]),
            "responses": store_responses(chats["admin"], document_id),
            "chats": {name: {i: as_json(own, i) for i in own.ids()} for name, own in chats.items()},
            "jobs": run_jobs(chats["admin"], document_id),
        }
    back_up(settings.data_dir, target / "backup.zip", lambda *_: None)
    for folder in (settings.cache_folder, settings.data_dir / "vectors"):
        shutil.rmtree(folder, ignore_errors=True)
    disposable = [settings.choices_file, settings.data_dir / "reserve"]
    for path in [*disposable, *settings.data_dir.glob("jobs/*/lock")]:
        path.unlink(missing_ok=True)
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
