"""What users do in a tab."""

import re

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def ask(tab, question):
    tab.get_by_placeholder("Ask a question").fill(question)
    tab.get_by_role("button", name="Send").click()


def receipt(tab, index):
    """Tokens reused and computed."""
    line = tab.locator(".receipt").nth(index)
    expect(line).to_contain_text(re.compile(r"[\d.]+ s wait · [\d.]+ tokens/s"))
    counts = re.search(
        r"([\d,]+) tokens reused.*? · ([\d,]+) computed", line.text_content()
    ).groups()
    return [int(count.replace(",", "")) for count in counts]


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def confirm(tab, name):
    press(tab.get_by_role("dialog"), name)


def wait_for_chat(tab):
    expect(tab.locator("#header h1")).to_be_visible()


def fits(tab):
    """Whether all that is shown lies within the screen's width."""
    return tab.evaluate(
        """() => document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll("#chat *, main *")]
            .every((each) => !each.checkVisibility() || each.getBoundingClientRect().right <= innerWidth + 1)"""
    )
