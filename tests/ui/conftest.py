import contextlib
import os

import httpx
import pytest
from playwright.sync_api import sync_playwright

from chromium import find_chromium
from rooms import PASSWORD, with_admin
from serving import serving
from tabs import wait_for_chat


@pytest.fixture
def serve_room():
    """Gives its address, and a client each for Ada, the admin, and for a guest."""

    def serve_room(chats, guest="Bo"):
        accounts = with_admin(chats)
        url = stack.enter_context(serving(chats, accounts))
        ada, bo = (stack.enter_context(httpx.Client(base_url=url)) for _ in range(2))
        ada.post("/sign-in", data={"name": "ada", "password": PASSWORD})
        bo.post(f"/join/{accounts.invitation()}", data={"name": guest})
        return url, ada, bo

    with contextlib.ExitStack() as stack:
        yield serve_room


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
def url(real_chats):
    with serving(real_chats) as url:
        yield url


@pytest.fixture
def new_device(browser):
    """Browser contexts. Afterwards, checks that none asked for, or even tried, an outside address."""
    requests, problems = [], []

    def new_device(**options):
        context = stack.enter_context(browser.new_context(**options))
        context.set_default_timeout(60_000)
        context.on("request", lambda request: requests.append(request.url))
        context.on(
            "console", lambda line: "Content Security" in line.text and problems.append(line.text)
        )
        context.on("weberror", lambda error: problems.append(error.error))
        return context

    with contextlib.ExitStack() as stack:
        yield new_device
    own = ("http://127.0.0.1:", "data:", "blob:")
    assert [address for address in requests if not address.startswith(own)] == problems == []


@pytest.fixture
def open_tab(new_device, url):
    context = new_device()

    def open_tab(address=url):
        tab = context.new_page()
        tab.goto(address)
        wait_for_chat(tab)
        return tab

    return open_tab
