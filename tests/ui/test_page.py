"""The page in real Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

import tiny
from chatcore.model.text_stream import TextStream
from chromium import find_chromium
from pdfs import write_pdf
from serving import serving, stepping, wait_until

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = find_chromium(playwright)
        if not path and not os.environ.get("CI"):
            pytest.skip("Chromium is not installed")
        assert path, "Chromium is not installed"
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        with playwright.chromium.launch(executable_path=path, args=flags) as browser:
            yield browser


@pytest.fixture(scope="module")
def url(real_assistant):
    with serving(real_assistant) as url:
        yield url


@pytest.fixture
def open_tab(browser, url):
    """Afterwards, checks that no tab asked for, or even tried, an outside address."""
    requests, problems = [], []

    def open_tab():
        tab = context.new_page()
        tab.on(
            "console", lambda line: "Content Security" in line.text and problems.append(line.text)
        )
        tab.on("pageerror", lambda error: problems.append(error))
        tab.goto(url)
        expect(tab.get_by_placeholder("Ask a question")).to_be_visible()
        tab.wait_for_function("sessionStorage.chatcoreChat")
        return tab

    with browser.new_context() as context:
        context.on("request", lambda request: requests.append(request.url))
        yield open_tab
    assert [
        address for address in requests if not address.startswith((url, "data:", "blob:"))
    ] == []
    assert problems == []


def ask(tab, question):
    tab.get_by_placeholder("Ask a question").fill(question)
    tab.get_by_role("button", name="Send").click()


def receipt(tab, index):
    """Tokens reused and computed."""
    line = tab.locator(".receipt").nth(index)
    expect(line).to_contain_text(re.compile(r"[\d.]+ s wait · [\d.]+ tokens/s"))
    counts = re.search(r"([\d,]+) tokens reused · ([\d,]+) computed", line.inner_text()).groups()
    return [int(count.replace(",", "")) for count in counts]


def test_a_pdf_is_read_at_upload_and_once(open_tab, real_assistant, tmp_path):
    tab = open_tab()
    pdf = write_pdf(tmp_path / "guide.pdf", [f"A copy.\n{tiny.SAMPLE.read_text()}", ""])
    with stepping(real_assistant.engine) as permits:
        tab.locator("input[type=file]").set_input_files(pdf)
        permits.release()
        expect(tab.locator(".document")).to_contain_text(re.compile(r"Reading: [1-9]\d* of"))
        assert 0 < tab.locator(".document progress").evaluate("bar => bar.position") < 1
    expect(tab.locator(".document")).to_contain_text("Ready")
    expect(tab.locator(".document")).to_contain_text("No text on page 2")

    ask(tab, "How many beds does the bunkhouse have?")
    first_reused, first_computed = receipt(tab, 0)
    expect(tab.get_by_placeholder("Ask a question")).to_have_value("")
    ask(tab, "How long does the crossing take?")
    second_reused, second_computed = receipt(tab, 1)
    assert 500 < first_reused < second_reused
    assert max(first_computed, second_computed) < 40

    tab.reload()
    expect(tab.locator(".receipt")).to_have_count(2)
    tab.get_by_role("button", name="New chat").click()
    expect(tab.locator(".receipt")).to_have_count(0)
    tab.get_by_role("button", name="Try the sample document").click()
    expect(tab.locator(".document")).to_contain_text(re.compile(r"sample\.md.*Ready"))


def test_two_tabs_stream_together_and_stop_apart(open_tab, real_assistant):
    tabs = [open_tab(), open_tab()]
    scheduler = real_assistant.engine.scheduler
    with stepping(real_assistant.engine) as permits:
        for tab, topic in zip(tabs, ("lighthouse", "violin"), strict=True):
            ask(tab, f"Write a long story about a {topic}.")
            expect(tab.locator(".question")).to_have_text(re.compile(topic))
        for words in (3, 15):
            permits.release(15)
            for tab in tabs:
                expect(tab.locator(".answer")).to_contain_text(re.compile(rf"(\S+\s+){{{words}}}"))
        wait_until(lambda: permits._value == 0)
        for index, tab in enumerate(tabs):
            assert len(scheduler.running) == 2 - index
            tab.get_by_role("button", name="Stop").click()
            wait_until(lambda: not real_assistant.engine._commands.empty())
            permits.release()
            expect(tab.locator(".receipt")).to_contain_text("Stopped")


def test_text_stays_text(open_tab, tmp_path, monkeypatch):
    typed = "List<int> <a@example.com> $5 and $10 *x* &amp;\n\n    indented <img src=x>"
    written = "**Bold** List<int> $5 and $10 ![x](http://example.com/x.png) <img src=//example.com>\n\n    a\n\n    b"
    monkeypatch.setattr(
        TextStream, "push", lambda stream, token: setattr(stream, "is_stopped", True) or written
    )
    tab = open_tab()
    (path := tmp_path / "<b>x.txt").write_text("Words.")
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.locator(".document .name")).to_contain_text("x.txt")
    ask(tab, typed)
    expect(tab.locator(".answer strong")).to_have_text("Bold")
    assert tab.locator(".question").inner_text() == typed
    expect(tab.locator(".answer")).to_contain_text("List<int> $5 and $10")
    assert tab.locator(".answer pre code").text_content() == "a\n\nb\n"
    assert tab.locator("#messages img, .document b").count() == 0


def test_bad_input_is_explained_and_nothing_is_lost(open_tab, tmp_path):
    tab = open_tab()
    (path := tmp_path / "broken.pdf").write_bytes(b"%PDF-1.4")
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.get_by_role("alert")).to_contain_text(
        "broken.pdf cannot be read: the PDF is damaged"
    )
    (path := tmp_path / "nothing.txt").touch()
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.get_by_role("alert")).to_contain_text("it is empty")
    ask(tab, " word" * 9000)
    expect(tab.get_by_role("alert")).to_contain_text("window holds 8192")
    expect(tab.get_by_placeholder("Ask a question")).to_have_value(" word" * 9000)
