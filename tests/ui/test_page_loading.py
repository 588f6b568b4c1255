"""Pages whose scripts come late, never, or from an earlier release's cache, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

from chatcore_ui.web.static_files import FOLDER, STATIC, address_of
from serving import serving
from tabs import press, wait_for_chat


def open_without_script(tab, address):
    """Returns the request of a module that every page's script imports, unanswered."""
    held = []
    tab.route("**/dom.js", lambda route: held.append(route))
    tab.goto(address, wait_until="commit")
    while not held:
        tab.wait_for_timeout(20)
    tab.wait_for_function("document.readyState !== 'loading'")
    return held[0]


@pytest.mark.parametrize("page", ["batch", "library", "collection"])
def test_no_control_is_offered_before_the_script_that_serves_it(new_device, open_chats, page):
    with serving(open_chats()) as url:
        tab = new_device().new_page()
        table = {"file": {"name": "a.csv", "mimeType": "text/csv", "buffer": b"text\npuffin\n"}}
        collection = tab.request.post(f"{url}/page/collections", data={"name": "Leases"}).json()
        address = {
            "batch": tab.request.post(f"{url}/batch", multipart=table).url,
            "library": f"{url}/library",
            "collection": f"{url}/library/{collection}",
        }[page]
        request = open_without_script(tab, address)
        controls = tab.locator(":is(button, select, input):visible")
        assert controls.count() == 0

        request.abort()
        expect(tab.get_by_text("reload the page")).to_have_css("opacity", "1")
        assert controls.count() == 0

        tab.unroute("**/dom.js")
        tab.reload()
        expect(controls.first).to_be_visible()
        assert tab.get_by_text("reload the page").count() == 0


def test_the_chat_keeps_what_is_typed_before_its_script_and_offers_no_button(
    new_device, open_chats
):
    with serving(open_chats()) as url:
        request = open_without_script(tab := new_device().new_page(), url)
        tab.get_by_placeholder("Ask a question").fill("Early")
        expect(tab.locator("#send")).to_be_attached()
        assert tab.locator("#app :is(button, #search):visible").count() == 0

        request.continue_()
        press(tab, "Send")
        expect(tab.locator(".question")).to_have_text("Early")


def test_a_browser_never_takes_a_file_from_an_earlier_releases_cache(
    new_device, open_chats, tmp_path
):
    copy = shutil.copytree(FOLDER, tmp_path / "static")
    assert address_of(copy) == STATIC
    (copy / "dom.js").write_text("// Changed")
    assert address_of(copy) != STATIC

    with serving(open_chats()) as url:
        tab, asked = new_device().new_page(), set()
        tab.on("request", lambda request: asked.add(request.url))
        for page in ("library", "engine", ""):
            tab.goto(f"{url}/{page}")
        wait_for_chat(tab)
    assert {each.rpartition("/")[0] for each in asked if "page/static" in each} == {
        f"{url}/{STATIC}"
    }
