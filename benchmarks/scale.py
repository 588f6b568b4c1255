"""Times the page in real Chromium, on a data folder of the usual size and on one ten times as large.

The model is a tiny random one, so that the times are the page's and the store's. An action is timed
from its click or key until its result has been drawn, and the median of its runs is given. Then
scale_growth.py attaches 10, 100 and 1,000 documents to a chat, and grows the disk tier.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

import scale_growth
from scale_data import LONG_CHAT, RARE_WORD, Size, fill, numbered

SIZES = {"usual": Size(1_000, 50, 100), "ten times": Size(10_000, 500, 1_000)}
_TESTS = Path(__file__).parents[1] / "tests"
_SAVE_MODEL = "import sys, tiny; tiny.save_model(sys.argv[1], max_position_embeddings=4096)"
# Playwright's own waits poll too seldom, and would add the way back to Python.
_TIME = """async ([selector, text, awaited, isWanted]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const target = document.querySelector(selector);
    const started = performance.now();
    if (text === null) target.click();
    else (target.value = text), target.dispatchEvent(new Event("input", { bubbles: true }));
    while ((document.querySelector(awaited) !== null) !== isWanted) {
        if (performance.now() - started > 60000) throw new Error(`Waited in vain for ${awaited}`);
        await frame();
    }
    await frame();
    return (performance.now() - started) / 1000;
}"""

Times = defaultdict[str, list[float]]


class Visit:
    def __init__(self, tab: Page, size: Size, times: Times) -> None:
        self._tab = tab
        self._size = size
        self._times = times
        self._num_turns = size.turns

    def load(self, url: str) -> None:
        self._tab.goto("about:blank")
        started = time.perf_counter()
        self._tab.goto(url)
        self._tab.wait_for_function(
            "document.querySelector('.welcome') && document.querySelector('#sidebar .chat')"
        )
        self._times["load the page"].append(time.perf_counter() - started)

    def use_long_chat(self) -> None:
        last = _turn(self._num_turns - 1)
        self._time("open the long chat", _button("open", LONG_CHAT), last)
        self._time("go to its first turns", '[data-action="turns"]', _turn(0))
        self._time("", '.pager.later [data-action="turns"]:last-child', last)
        self._tab.fill("#question textarea", f"Where is heron {self._num_turns}?")
        self._time("ask in it, to the answer's end", "#send", _turn(self._num_turns))
        self._num_turns += 1

    def use_lists(self) -> None:
        for name in ("chats", "documents"):
            older, newer = (f'#list-{name} + ul + .pager [title^="{to}"]' for to in ("Old", "New"))
            self._time(f"list older {name}", older, newer)
            self._time("", newer, newer, is_wanted=False)
        oldest, nothing = _button("open", numbered("c", 0)), "#sidebar .lists > .status"
        for name, words, awaited in (
            ("search for what is nowhere", "puffin", nothing),
            ("search for a Cyrillic word", RARE_WORD.upper(), oldest),
            ("search for a document", "Report 1.txt", _button("download", numbered("d", 1))),
        ):
            self._time(name, "#search", awaited, words)
            self._time("", "#search", _button("open", LONG_CHAT), "")

    def use_library(self, run: int) -> None:
        """It deletes the newest document that is left, and the newest chat but the long one."""
        document_id = numbered("d", self._size.documents - 1 - run)
        self._time(
            "start a chat on a document", _button("open-document", document_id), ".suggestion"
        )
        chat_id = numbered("c", self._size.chats - 2 - run)
        for name, button in (
            ("delete a chat", _button("delete", chat_id)),
            ("delete a document", _button("delete-document", document_id)),
        ):
            self._time("", button, "dialog[open]")
            self._time(name, "dialog .primary", button, is_wanted=False)

    def _time(
        self, name: str, target: str, awaited: str, text: str | None = None, is_wanted: bool = True
    ) -> None:
        """Clicks the target or types in it. A step with no name only leads to the next."""
        self._tab.wait_for_selector(target, state="attached")
        seconds = self._tab.evaluate(_TIME, [target, text, awaited, is_wanted])
        if name:
            self._times[name].append(seconds)


def measure(browser: Browser, folder: Path, model: Path, size: Size, runs: int) -> Times:
    times: Times = defaultdict(list)
    fill(folder, size)
    started = time.perf_counter()
    with _serving(folder, model) as url, browser.new_page() as tab:
        times["start the server"].append(time.perf_counter() - started)
        visit = Visit(tab, size, times)
        for run in range(runs):
            visit.load(url)
            visit.use_long_chat()
            visit.use_lists()
            visit.use_library(run)
    return times


@contextlib.contextmanager
def _serving(folder: Path, model: Path) -> Iterator[str]:
    command = [str(Path(sys.executable).with_name("chatcore")), "serve", "--no-browser"]
    command += ["--port", "0", "--threads", "1", "--model", str(model), "--data-dir", str(folder)]
    log = folder / "server.log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            while not (found := re.search(r"(http://127\S+)\s", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.02)
            yield found[1]
        finally:
            server.kill()


def _button(action: str, target_id: str) -> str:
    return f'#sidebar [data-action="{action}"][data-id="{target_id}"]'


def _turn(number: int) -> str:
    return f'.turn[data-number="{number}"]'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10))
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        subprocess.run([sys.executable, "-c", _SAVE_MODEL, model], cwd=_TESTS, check=True)
        _report_page(Path(folder), model, runs)
        scale_growth.report(Path(folder), model)


def _report_page(folder: Path, model: Path, runs: int) -> None:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        columns = [
            measure(browser, folder / name, model, size, runs) for name, size in SIZES.items()
        ]
    print(f"{'':36}" + "".join(f"{name:>12}" for name in SIZES))
    for name, counts in zip(Size._fields, zip(*SIZES.values(), strict=True), strict=True):
        print(f"{name:36}" + "".join(f"{count:12,}" for count in counts))
    for action in columns[0]:
        medians = (1000 * statistics.median(times[action]) for times in columns)
        print(f"{action:36}" + "".join(f"{each:9,.0f} ms" for each in medians))


if __name__ == "__main__":
    main()
