"""After any history, nothing is left of what was deleted, and everything else is whole.

Each document, chat and job has a code word of its own. A token is a byte here.
"""

import json
import os
import random
from contextlib import closing
from dataclasses import dataclass, field

import pytest

from chatcore.accounts.accounts import Accounts
from chatcore.chat.chats import Chats
from chatcore.jobs.form import Form, batch_of
from chatcore.library.cleanup import REMOVED
from chatcore.qa.answer import Answer
from chatcore.store.store import Store
from rooms import add, answered, guest
from runs import swap_out
from traces import cached_prompts, files_holding
from waiting import wait_until


@dataclass(eq=False)
class Thing:
    owner: Chats
    word: str
    id: str = ""
    text: str = ""
    is_shared: bool = False
    documents: list = field(default_factory=list)  # Those attached to a chat, or asked by a job
    notes: list = field(default_factory=list)  # For each turn, the documents of each note


class History:
    def __init__(self, admin, seed):
        self.rng, self.app, self.queue = random.Random(seed), admin.app, admin.app.start_jobs()
        self.users = [admin, guest(admin, "Bo"), guest(admin, "Cy")]
        self.documents, self.chats, self.jobs, self.deleted = [], [], [], []
        self.words = {}  # Of documents, by id

    def new(self, owner):
        return Thing(owner, "".join(self.rng.choices("bcdfghjklmnpqrstvwxz", k=12)))

    def readable(self, user):
        return [each for each in self.documents if each.owner is user or each.is_shared]

    def upload(self, user):
        document = self.new(user)
        # The longer ones have several sections, and the shorter ones share one.
        document.text = f"The heron is called {document.word}. " * self.rng.choice([1, 3, 30])
        document.id = add(user, "notes.txt", document.text)
        self.words[document.id] = document.word
        self.documents.append(document)

    def start_chat(self, user):
        self.chats.append(chat := self.new(user))
        chat.id = user.create()
        self.attach(user, chat)
        self.attach(user, chat)
        self.ask(user, chat)

    def attach(self, user, chat=None):
        chat = chat or self.pick(self.chats, user)
        if chat and (free := [each for each in self.readable(user) if each not in chat.documents]):
            chat.documents.append(document := self.rng.choice(free))
            user.attach(chat.id, document.id)

    def detach(self, user):
        if (chat := self.pick(self.chats, user)) and chat.documents:
            user.change_documents(
                chat.id, removed=[chat.documents.pop(self.rng.randrange(len(chat.documents))).id]
            )

    def ask(self, user, chat=None, question="What is the heron called"):
        if chat := chat or self.pick(self.chats, user):
            evidence = answered(user, chat.id, f"{question}, {chat.word}?").evidence
            sections = evidence.sections if evidence else ()
            chat.notes.append([{part.document_id for part in section} for section in sections])

    def summarise(self, user):
        self.ask(user, question="Summarise it")

    def share(self, user):
        if document := self.pick(self.documents, user):
            document.is_shared = not document.is_shared
            user.library.share(document.id, document.is_shared)
            if not document.is_shared:
                self.withdraw(document, [chat for chat in self.chats if chat.owner is not user])

    def run_job(self, user):
        job, form = self.new(user), Form("classify", "text", labels="bird, boat")
        if (readable := self.readable(user)) and self.rng.random() < 0.7:
            job.documents = [self.rng.choice(readable)]
            form = Form("ask", "text", document_id=job.documents[0].id, max_tokens=4)
        table = f"text\nWhat is the heron called {job.word}?\nAnd {job.word}?\n"
        job.id = self.queue.add(user.owner_id, "rows.csv", table.encode()).id
        self.queue.run(user.owner_id, self.queue.fill_in(user.owner_id, job.id, form).id)
        wait_until(lambda: self.queue.get(user.owner_id, job.id).state == "done")
        self.jobs.append(job)

    def delete_document(self, user):
        if document := self.pick(self.documents, user):
            user.library.delete(document.id)
            self.bury(self.documents, document)

    def delete_chat(self, user):
        if chat := self.pick(self.chats, user):
            user.delete(chat.id)
            self.bury(self.chats, chat)

    def delete_job(self, user):
        if job := self.pick(self.jobs, user):
            self.queue.delete(user.owner_id, job.id)
            self.bury(self.jobs, job)

    def remove_user(self, user):
        accounts = Accounts(self.app.store)
        for account in (each for each in accounts.all() if each.id == user.owner_id):
            accounts.remove(account.name)
            self.app.cleaner.forget_deleted(REMOVED)
            self.users[self.users.index(user)] = guest(user, account.name)
            for things in (self.documents, self.chats, self.jobs):
                for thing in [each for each in things if each.owner is user]:
                    self.bury(things, thing)

    def idle(self, _):
        swap_out(self.app.llm.engine)

    def pick(self, things, user):
        return self.rng.choice([each for each in things if each.owner is user] or [None])

    def bury(self, things, thing):
        things.remove(thing)
        self.deleted.append(thing.word)
        self.withdraw(thing, self.chats)

    def withdraw(self, document, chats):
        for chat in chats:
            chat.documents = [each for each in chat.documents if each is not document]
            chat.notes = [
                [set() if document.id in ids else ids for ids in turn] for turn in chat.notes
            ]

    def run(self, num_steps):
        acts = [self.upload, self.start_chat, self.summarise, self.share, self.run_job] * 3
        acts += [self.attach, self.detach, self.delete_document, self.idle] * 2
        acts += [self.ask, self.delete_chat, self.delete_job, self.remove_user]
        for user in self.users:
            self.upload(user)
            self.start_chat(user)
        for _ in range(num_steps):
            self.rng.choice(acts)(self.rng.choice(self.users))

    def assert_whole(self, store):
        for document in self.documents:
            rows = store.documents(document.owner.owner_id)
            assert (
                rows.get(document.id).text == rows.read_file(document.id).decode() == document.text
            )
        for chat in self.chats:
            stored = store.chats(chat.owner.owner_id).load(chat.id, "")
            assert stored.document_ids == [each.id for each in chat.documents]
            for turn, noted in zip(stored.turns, chat.notes, strict=True):
                notes = (turn.answer.evidence or {}).get("notes", [])
                expected = [self.note_on(ids) for ids in noted]
                assert chat.word in turn.question and notes == (expected if any(expected) else [])
        for job in self.jobs:
            rows = list(batch_of(store.jobs(job.owner.owner_id).get(job.id)).rows_so_far())
            assert [job.word in row["text"] and "error" not in row for row in rows] == [True, True]
            for document in set(job.documents) & set(self.documents):
                assert rows[0]["given"][0]["file"] == "notes.txt"
                assert all(document.word in each["text"] for each in rows[0]["sources"])
        assert not any(store.strays())

    def note_on(self, document_ids):
        return " ".join(sorted(self.words[each] for each in document_ids))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "4"))))
def test_a_history(open_chats, data_dir, monkeypatch, seed):
    def add_note(reply, _):
        """A real model's note retells its section."""
        section = reply.evidence.sections[len(reply.evidence.notes)]
        add_real_note(reply, history.note_on({part.document_id for part in section}))

    history, add_real_note = History(admin := open_chats(), seed), Answer.add_note
    monkeypatch.setattr(Answer, "add_note", add_note)
    history.run(60)
    assert history.deleted
    tokenizer = admin.llm.tokenizer
    for stop in (lambda: swap_out(admin.llm.engine), admin.app.close):
        stop()
        cached = cached_prompts(data_dir, tokenizer)
        for word in history.deleted:
            as_tokens = json.dumps(tokenizer.encode_text(word))[1:-1]
            assert files_holding(data_dir, word) == files_holding(data_dir, as_tokens) == []
            assert word not in cached
        assert any(each.word in cached for each in history.documents)
    with closing(Store(data_dir)) as store:
        history.assert_whole(store)
