"""A teacher at a desk and a guest on a phone, in real Chromium, with the server as a process."""

import re
import signal

import pytest
from playwright.sync_api import expect

import tiny
from rooms import PASSWORD
from serving import server_process
from tabs import ask, confirm, fits, press, receipt, wait_for_chat

STORY = "Write a story of at least 2,000 words about a lighthouse keeper named {}."


@pytest.mark.slow
def test_two_people_share_a_handout_and_nothing_else(new_device, data_dir):
    ada = new_device().new_page()
    bo = new_device(
        viewport={"width": 390, "height": 780}, is_mobile=True, has_touch=True
    ).new_page()
    options = [
        "--lan",
        "--host",
        "127.0.0.1",
        "--model",
        tiny.REAL_MODEL,
        "--data-dir",
        data_dir,
        "--threads",
        1,
    ]
    with server_process(*options) as (server, url):
        ada.goto(
            next(
                found[0] for line in server.stderr if (found := re.search(r"\S+/set-up/\S+", line))
            )
        )
        ada.get_by_label("Your name").fill("Ada")
        ada.get_by_label("Password").fill(PASSWORD)
        press(ada, "Make the account")
        bo.goto(ada.locator("#invitation").inner_text())
        bo.get_by_label("Your name").fill("Bo")
        assert fits(bo)
        press(bo, "Join")
        ada.goto(url)
        wait_for_chat(bo)
        press(ada, "Try the sample")
        expect(ada.locator(".document")).to_contain_text("Ready")
        assert bo.get_by_text("sample.md").count() == 0
        press(ada.locator("#header"), "Share with the room")
        confirm(ada, "Share")
        press(bo, "Ask about sample.md")
        expect(bo.locator(".document")).to_contain_text("found in the cache")

        ask(ada, "How many beds does the bunkhouse have?")
        ask(bo, "How long does the crossing take?")
        assert min(receipt(tab, 0)[0] for tab in (ada, bo)) > 500
        assert fits(bo)
        press(bo, "Edit the question")
        bo.get_by_role("dialog").get_by_role("textbox").fill("Are dogs allowed?")
        confirm(bo, "Ask")
        expect(bo.locator(".version")).to_have_text("2 / 2")
        assert receipt(bo, 0)[0] > 500

        engine = bo.context.new_page()
        engine.goto(f"{url}/engine")
        expect(engine.locator("tbody tr").first).to_contain_text(re.compile(r"sample\.md.*2 chats"))
        expect(engine.locator("tbody").first).to_contain_text("Someone's chat")
        assert "bunkhouse" not in engine.content() + bo.locator("#sidebar").inner_html() and fits(
            engine
        )
        engine.close()

        handout_chat = bo.url
        bo.goto(ada.url)
        expect(bo.get_by_role("alert")).to_contain_text("no such chat")
        assert "How many beds" not in "".join(bo.locator(".question").all_inner_texts())
        expect(bo.locator(".question")).to_have_count(0)
        press(ada, "New chat")
        for tab, name in ((ada, "Puffin"), (bo, "Gannet")):
            expect(tab.locator(".welcome")).to_be_visible()
            ask(tab, STORY.format(name))
        for tab in (ada, bo):
            expect(tab.locator(".is-answering .answer")).to_be_visible()
        press(ada, "Stop")
        expect(ada.locator(".receipt")).to_contain_text("Stopped")
        bo.reload()
        expect(bo.locator(".answer")).to_contain_text(re.compile(r"\w"))
        expect(bo.locator(".question")).to_have_text([STORY.format("Gannet")])
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
        for tab in (ada, bo):
            tab.goto("about:blank")

    with server_process(*options, "--port", url.rpartition(":")[2]):
        bo.goto(handout_chat)
        expect(bo.locator(".question")).to_have_text("Are dogs allowed?")
        ask(bo, "When does the ferry leave?")
        expect(bo.locator(".receipt").nth(1)).to_contain_text("from disk")
        press(bo, "Chats and documents")
        bo.get_by_role("link", name="Bo", exact=True).click()
        bo.get_by_role("checkbox").check()
        press(bo, "Sign out")
        bo.goto(url)
        expect(bo.get_by_label("Password")).to_be_visible()
