"""The admin of a stress run, who changes a watched folder and the model, and makes backups."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import random
import re
import subprocess
import tempfile
import time

from stress_browser import Browser, WrongReplyError
from stress_leaks import Inspector
from stress_server import COMMAND, Server
from stress_tally import Fault, Tally
from stress_user import attempt

_THINKING_SECONDS = 30


class Admin:
    def __init__(
        self, server: Server, browser: Browser, inspector: Inspector, seed: float, tally: Tally
    ) -> None:
        self._server = server
        self._browser = browser
        self._inspector = inspector
        self._chance = random.Random(seed)
        self._tally = tally
        self._serials = itertools.count(1)

    async def act_until(self, deadline: float) -> None:
        actions = [self._change_the_folder, self._back_up, self._change_the_model]
        actions = actions if self._server.options.other_model else actions[:-1]
        self._chance.shuffle(actions)
        for action in itertools.cycle(actions):
            pause = self._chance.uniform(0, _THINKING_SECONDS)
            if time.monotonic() + pause > deadline:
                return
            await asyncio.sleep(pause)
            await attempt(action, self._tally)

    async def empty_the_folder(self) -> None:
        await self._change_the_folder()
        (self._server.watched / "notice.txt").unlink()
        while await self._watched_texts():
            await asyncio.sleep(1)

    async def _change_the_folder(self) -> None:
        text = f"This is notice {next(self._serials)}."
        (self._server.watched / "notice.txt").write_text(text, "utf-8")
        while await self._watched_texts() != [text]:
            await asyncio.sleep(1)
        self._tally.count("changes that the watched collection followed")

    async def _watched_texts(self) -> list[str]:
        call = self._browser.call
        (path,) = re.findall(r'href="(library/\w+)"', (await call("GET", "/library")).text)
        links = re.findall(r'href="(page/documents/\w+)"', (await call("GET", f"/{path}")).text)
        return [(await call("GET", f"/{each}", (200, 404))).text for each in links]

    async def _back_up(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            await _run("backup", f"{folder}/a.zip", "--data-dir", str(self._server.data))
            await _run("restore", f"{folder}/a.zip", "--data-dir", f"{folder}/data")
        self._tally.count("backups made and restored")

    async def _change_the_model(self) -> None:
        """It goes there and back, so that most answers come from the model that can copy a word."""
        call, options = self._browser.call, self._server.options
        for name in (options.other_model, options.model):
            await self._inspector.count_work()
            await call("POST", "/models", data={"name": name})
            while (await call("GET", "/models?poll=1", (200, 204))).status_code == 200:
                await asyncio.sleep(1)
            if "was not changed" in self._server.output():
                raise WrongReplyError(Fault.SERVER_ERROR, f"the change to {name} has failed")
            self._tally.count("changes of model")
            await asyncio.sleep(self._chance.uniform(0, _THINKING_SECONDS / 2))


async def _run(*words: str) -> None:
    process = await asyncio.create_subprocess_exec(
        COMMAND, *words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        _, told = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode or b"is missing" in told:
        raise WrongReplyError(Fault.LOST, f"{words[0]}: {told.decode()[-500:]}")
