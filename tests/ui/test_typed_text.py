"""Nothing that was typed is lost or lands in another chat, and only Stop stops an answer."""

import pytest
from playwright.sync_api import expect

from chatcore.chat.options import MAX_INSTRUCTION_CHARACTERS
from rooms import answered
from serving import serving
from tabs import ask, confirm, press
from waiting import stepping, wait_until

FIRST, SECOND = "a" * 32, "b" * 32


@pytest.fixture
def page(open_chats, open_tab):
    """The chats, and a tab that has come from the first chat to the second."""
    chats = open_chats()
    answered(chats, FIRST, "First")
    answered(chats, SECOND, "Second")
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{FIRST}")
        press(tab, "Second")
        expect(tab.locator(".question")).to_have_text("Second")
        yield chats, tab


def drop_connection(tab):
    tab.context.set_offline(True)
    expect(tab.locator("#notice")).to_contain_text("cannot be reached")
    tab.context.set_offline(False)
    expect(tab.locator("#notice")).to_be_empty()


def test_instructions_and_an_edit_outlast_a_lost_connection_and_a_reload(page):
    _, tab = page
    for button, name in (
        ("Edit the question", "Edit the question"),
        ("Instructions and sampling", "Instructions"),
    ):
        press(tab, button)
        (field := tab.get_by_role("textbox", name=name)).fill("Half a thought")
        drop_connection(tab)
        expect(field).to_have_value("Half a thought")
        tab.reload()
        press(tab, button)
        expect(field).to_have_value("Half a thought")
        confirm(tab, "Cancel")
        expect(tab.get_by_role("button", name=button)).to_be_focused()


def test_options_are_saved_to_the_chat_that_is_shown_and_name_their_limit(page):
    chats, tab = page
    press(tab, "Instructions and sampling")
    (field := tab.get_by_role("textbox", name="Instructions")).fill("For the second")
    tab.go_back()
    expect(field).to_have_value("")
    field.fill("x" * (MAX_INSTRUCTION_CHARACTERS + 1))
    press(tab, "Save")
    expect(tab.locator("#refusal")).to_contain_text("the limit is 20,000")
    field.fill("For the first")
    press(tab, "Save")
    expect(tab.locator("#header .badge")).to_be_visible()
    assert [chats.view(each).options.instructions for each in (FIRST, SECOND)] == [
        "For the first",
        "",
    ]


def test_each_chat_keeps_its_draft_and_a_sent_one_never_returns(page):
    _, tab = page
    (box := tab.get_by_placeholder("Ask a question")).fill("A draft")
    for chat, draft in (("First", ""), ("Second", "A draft")):
        press(tab, chat)
        expect(tab.locator(".question")).to_have_text(chat)
        expect(box).to_have_value(draft)
    # The question arrives, but its reply is lost.
    tab.route("**/turns", lambda route: (route.fetch(), route.abort()))
    box.press("Enter")
    expect(tab.locator(".question")).to_have_text(["Second", "A draft"])
    expect(box).to_have_value("")
    tab.reload()
    expect(tab.locator(".question")).to_have_count(2)
    expect(box).to_have_value("")


def test_a_second_click_on_send_and_esc_in_the_search_stop_nothing(page):
    chats, tab = page
    with stepping(chats.llm.engine):
        ask(tab, "Again")
        expect(tab.locator(".is-answering")).to_be_visible()
        tab.mouse.down()
        tab.mouse.up()
        for _ in range(2):
            tab.locator("#search").press("Escape")
        tab.wait_for_timeout(300)
        live = chats.view(SECOND).live
        assert not live.is_cancelled
        tab.get_by_placeholder("Ask a question").press("Escape")
        wait_until(lambda: live.is_cancelled)
    expect(tab.locator(".receipt").last).to_contain_text("Stopped")
