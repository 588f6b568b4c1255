"""With ten times the chats, turns and documents, the page does no more work, and hides none."""

import json
import re
import runpy
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from sqlalchemy import Engine, event

from chatcore.accounts.limits import Limits
from chatcore.app.app import App
from chatcore.store.store import Store
from chatcore.store.tables import Base
from chatcore_ui.web.following import Shown, Tab
from rooms import SHORT, chats_of
from serving import serving
from tabs import ask, press
from waiting import stepping

data = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/scale_data.py"))
LONG = data.LONG_CHAT
# A chat's tree of ids is still read whole, at about this many of SQLite's steps for each turn.
STEPS_A_TURN = 40


@contextmanager
def counting():
    counts = Counter()

    def count(**amounts):
        if threading.current_thread().name != "watcher":  # It polls, whatever a user does.
            counts.update(amounts)

    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: count(steps=10), 10)

    listeners = [
        (Engine, "before_cursor_execute", lambda *_: count(queries=1)),
        (Engine, "checkout", count_steps),
        (Base, "load", lambda *_: count(rows=1)),
    ]
    for listener in listeners:
        event.listen(*listener, propagate=True)
    try:
        yield counts
    finally:
        for listener in listeners:
            event.remove(*listener)


def shown(chats, **query):
    return Tab(chats.app, chats.owner_id, None, Shown(**query)).load()


def costs(llm, folder, size):
    data.fill(folder, size)
    with closing(Store(folder)) as store:
        chats = chats_of(room := App(llm, store))
        room.limits = Limits()
        room.autosaver.close()  # Its thread would be counted too.
        actions = {
            "new chat": chats.create,
            "lists": lambda: shown(chats),
            "search": lambda: shown(chats, words="t"),
            "long chat: open": lambda: shown(chats, chat=LONG),
            "long chat: ask": lambda: chats.ask(LONG, "Where is the heron?", SHORT).wait(),
            "long chat: stop": lambda: chats.stop(LONG),
            "chat about a document": lambda: chats.start_about(data.numbered("d", 1)),
        }
        found = {}
        for name, action in actions.items():
            with counting() as counts:
                counts["bytes"] = len(str(action()))
            found[name] = counts.copy()
        return found


def test_no_action_costs_more_at_ten_times_the_size(load, tiny_model, tmp_path):
    llm = load(tiny_model[0])
    small = costs(llm, tmp_path / "small", data.Size(80, 30, 40))
    large = costs(llm, tmp_path / "large", data.Size(800, 300, 400))
    assert small["long chat: open"]["rows"] > 20 and small["lists"]["steps"] > 100
    for name, counts in large.items():
        for kind, count in counts.items():
            tree = 270 * STEPS_A_TURN if kind == "steps" and name.startswith("long chat") else 0
            assert count <= 1.2 * small[name][kind] + tree + 20 * (kind == "steps"), (name, kind)


@pytest.fixture
def chats(data_dir, open_chats):
    data.fill(data_dir, data.Size(70, 45, 35))
    return open_chats()


def test_a_tab_at_rest_costs_no_query_and_is_sent_only_what_has_changed(chats):
    with (
        serving(chats) as url,
        httpx.stream("GET", f"{url}/page/events?chat={LONG}", timeout=60) as stream,
    ):
        events = (json.loads(line[6:]) for line in stream.iter_lines() if line)
        assert {"sidebar", "history"} <= next(events).keys()
        with counting() as counts:
            time.sleep(1)
        assert not counts["queries"]
        chats.rename(LONG, "Renamed")
        assert next(events).keys() == {"sidebar", "header"}


@pytest.mark.slow
def test_every_chat_turn_and_document_can_be_reached(chats, open_tab):
    def turns(first, last):
        return [re.compile(f"^Question {number}:") for number in range(first, last + 1)]

    with serving(chats) as url:
        tab = open_tab(f"{url}/#{LONG}")
        questions = tab.locator(".question")
        expect(questions).to_have_text(turns(26, 45))
        press(tab, "Earlier turns")
        expect(questions).to_have_text(turns(6, 25))
        expect(questions.last).to_be_in_viewport()
        press(tab, "First turns")
        expect(questions).to_have_text(turns(1, 20))
        expect(questions.first).to_be_in_viewport()
        press(tab.locator(".turn").nth(1), "Answer again")
        expect(tab.locator(".version")).to_have_text("2 / 2")
        press(tab, "Previous version")  # It stays in view, though 43 turns follow it.
        expect(tab.locator(".version")).to_have_text("1 / 2")
        press(tab, "Later turns")
        expect(questions).to_have_text(turns(21, 40))
        ask(tab, "Question 46: and now?")
        expect(questions).to_have_text(turns(27, 46))

        rows = tab.locator("#sidebar .chat .name")
        for newest in (39, 9):
            press(tab, "Older: Chats")
            expect(rows).to_have_text([f"Chat {n}" for n in range(newest, -1, -1)][:30])
        press(tab, "Older: Your documents")
        expect(tab.locator(".file .name")).to_have_text(
            [f"Report {n}.txt" for n in range(4, -1, -1)]
        )
        tab.locator("#search").fill(data.RARE_WORD.upper())
        expect(rows).to_have_text(["Chat 0"])

        exported = json.loads(tab.request.get(f"{url}/page/export").text())
        assert [len(chat["turns"]) for chat in exported] == [4] * 69 + [47]


def test_a_chat_that_a_search_finds_opens_at_the_matching_turn(chats, open_tab):
    def open_by(words):
        tab.locator("#search").fill(words)
        expect(tab.locator("#sidebar .chat .name")).to_have_text(["The long chat"])
        press(tab, "The long chat")

    with serving(chats) as url:
        tab = open_tab(f"{url}/#{data.numbered('c', 0)}")
        # From another chat; on the page of turns that is shown; and twice on another page
        for number in (7, 15, 40, 5):
            open_by(f"QUESTION {number}:")
            expect(tab.get_by_text(f"Question {number}:")).to_be_in_viewport()
        open_by("long chat")
        expect(tab.locator(".receipt").last).to_be_in_viewport()
        expect(tab.locator(".question").last).to_contain_text("Question 45:")

        tab.go_back()
        expect(tab.locator(".turn")).to_have_count(4)
        with stepping(chats.llm.engine):
            chats.ask(LONG, "Is this a long chat?", SHORT)
            press(tab, "The long chat")
            expect(tab.locator(".is-answering")).to_be_in_viewport()
