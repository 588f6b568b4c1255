"""Every screen, by axe-core's rules and by keyboard alone."""

import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from chatcore.documents.document import Document
from chatcore.qa.answer import Answer
from rooms import PASSWORD, TEXT, answered
from tabs import fits, press, wait_for_chat

AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
ANSWER = "The code word is heron.\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\nprint('x', 1)  # c\n```"


def screens(tab, url, chat_id, collection_id, job):
    tab.goto(f"{url}/sign-in")
    yield "sign-in"
    tab.get_by_label("Your name").fill("Ada")
    tab.get_by_label("Password").fill(PASSWORD)
    press(tab, "Sign in")
    expect(tab.locator(".welcome")).to_be_visible()
    yield "welcome"
    tab.goto(f"{url}/#{chat_id}")
    expect(tab.locator(".citation").first).to_be_visible()
    yield "answer"
    for button in ("Instructions and sampling", "Choose files"):
        press(tab, button)
        expect(tab.get_by_role("dialog")).to_be_visible()
        yield button
        tab.keyboard.press("Escape")
    tab.locator(".citation").first.click()
    expect(tab.locator(".pane mark")).to_be_visible()
    yield "pane"
    for path in (
        "/library",
        f"/library/{collection_id}",
        "/batch",
        job,
        "/engine",
        "/account",
        "/room",
        "/models",
    ):
        tab.goto(url + path)
        expect(tab.locator(".loading")).to_have_count(0)
        yield path


@pytest.mark.slow
@pytest.mark.skipif(not AXE.exists(), reason="axe-core is installed only where there is npm")
@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (360, "dark")])
def test_no_screen_has_a_serious_fault_or_is_too_wide(
    new_device, open_chats, serve_room, monkeypatch, width, theme
):
    monkeypatch.setattr(Answer, "text", ANSWER)
    chats = open_chats()
    collection_id = chats.collections.create("Handouts")
    chats.collections.add(collection_id, "a.txt", lambda: Document("a.txt", TEXT, TEXT.encode()))
    answered(
        chats, chat_id := chats.start_about_collection(collection_id), "What is the code word?"
    )
    url, ada, _ = serve_room(chats, guest="Bartholomew Featherstonehaugh")
    job = ada.post("/batch", files={"file": ("rows.csv", "text\nHeron\n")}).headers["Location"]
    tab = new_device(viewport={"width": width, "height": 780}, color_scheme=theme).new_page()
    faults = []
    for screen in screens(tab, url, chat_id, collection_id, job):
        tab.evaluate(AXE.read_text())
        faults += [
            (screen, each["id"], each["nodes"][0]["html"])
            for each in tab.evaluate("axe.run({preload: false})")["violations"]
            if each["impact"] in ("serious", "critical")
        ]
        faults += [] if fits(tab) else [(screen, "too wide")]
    assert faults == []


def test_a_document_is_asked_and_its_source_opened_by_keyboard_alone(open_tab):
    def go_to(selector):
        expect(tab.locator(selector).first).to_be_visible()
        for _ in range(200):
            if tab.evaluate("(wanted) => document.activeElement.matches(wanted)", selector):
                return
            tab.keyboard.press("Shift+Tab")
        pytest.fail(f"Tab never reaches {selector}")

    wait_for_chat(tab := open_tab())
    go_to("[data-action=sample]")
    tab.keyboard.press("Enter")
    expect(tab.locator(".overview")).to_contain_text(re.compile(r"Outline: \d+ headings"))
    go_to("#question textarea")
    tab.keyboard.type("How many beds does the bunkhouse have?\n")
    go_to(".source")
    tab.keyboard.press("Enter")
    expect(tab.locator(".pane .sheet")).to_be_focused()
    tab.keyboard.press("Escape")
    expect(tab.locator(".source").first).to_be_focused()
    go_to(".receipt summary")
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("tokens/s")).to_be_visible()
