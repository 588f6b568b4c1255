"""A room of users on a pool too small for them, and then kills at random moments.

It starts a server of its own, on loopback and in a temporary folder. The load comes in rounds, and
after each the server comes to rest and is searched for leaks. The seed fixes each user's stream
of chances and the kills' moments, but not the order in which the server meets them.
"""

from __future__ import annotations

import argparse
import asyncio
import math
import random
import secrets
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import stress_files
from stress_admin import Admin
from stress_browser import Browser
from stress_leaks import Inspector
from stress_server import Server
from stress_tally import Fault, Tally
from stress_user import User, attempt, code_words

ROUND_MINUTES = 2.5
WARM_UP_SHARE = 0.25
KILLS_AT_START = 0.25
LONGEST_LIFE_SECONDS = 16  # Once it is ready
# Jobs wait behind all chats, so a kill meets one at work only in a life without chats.
LIVES_FOR_JOBS = 0.3
FRONT_KILLED_EVERY = 5  # With replicas, the other kills meet one of those.


class Run:
    def __init__(self, server: Server, num_users: int, seed: int, tally: Tally) -> None:
        self._server = server
        self._tally = tally
        self._chance = chance = random.Random(seed)
        words = code_words(num_users, chance)
        self._admin = Browser(server.url, words, tally)
        self._inspector = Inspector(server, self._admin, tally)
        self._keeper = Admin(server, self._admin, self._inspector, chance.random(), tally)
        self._users = []
        for number, word in enumerate(words):
            browser = Browser(server.url, [each for each in words if each != word], tally)
            self._users.append(User(f"Guest {number}", word, browser, chance.random(), tally))

    async def perform(self, minutes: float, num_kills: int) -> None:
        invitation = await self._server.link()
        account = {"name": "Admin", "password": secrets.token_hex()}
        await self._admin.call("POST", await self._server.link("set-up"), data=account)
        await asyncio.gather(*(user.join(invitation) for user in self._users))

        await self._load(minutes)
        for number in range(num_kills):
            if self._server.options.replicas and number % FRONT_KILLED_EVERY:
                await self._kill_a_replica()
                print(f"kill {number + 1} of {num_kills}: a replica", flush=True)
                continue
            # The first meets the server that has had the load, and is past its start.
            is_at_start = number > 0 and self._chance.random() < KILLS_AT_START
            moment = await self._live_and_die(is_at_start)
            print(f"kill {number + 1} of {num_kills}: {moment}", flush=True)
            self._server.start()
        await self._server.link()
        await self._inspector.rest()
        await self._check_ledgers()
        for user in self._users:
            await self._admin.call("POST", "/room/remove", data={"name": user.name})
        await attempt(self._keeper.empty_the_folder, self._tally)
        await self._inspector.require_empty()

    async def _load(self, minutes: float) -> None:
        num_rounds, footprints = max(2, round(minutes / ROUND_MINUTES)), []
        for number in range(num_rounds):
            deadline = time.monotonic() + 60 * minutes / num_rounds
            acting = (user.act_until(deadline) for user in self._users)
            await asyncio.gather(self._keeper.act_until(deadline), *acting)
            footprints.append(await self._inspector.rest())
            await self._check_ledgers()
            print(f"round {number + 1} of {num_rounds}, at rest: {footprints[-1]}", flush=True)
        warm = footprints[math.ceil(WARM_UP_SHARE * num_rounds) - 1]
        self._inspector.require_flat(warm, footprints[-1])
        await self._inspector.count_work()

    async def _kill_a_replica(self) -> None:
        """The users must notice nothing, and it must come back."""
        await self._server.link()
        seconds = self._chance.random() * LONGEST_LIFE_SECONDS
        num_returns = self._server.output().count("is back")
        deadline = time.monotonic() + seconds + 1

        async def kill() -> None:
            await asyncio.sleep(seconds)
            self._chance.choice(self._server.replicas()).kill()
            while self._server.output().count("is back") == num_returns:
                await asyncio.sleep(0.5)
            self._tally.count("kills of a replica")

        acting = (user.act_until(deadline) for user in self._users)
        await asyncio.gather(attempt(kill, self._tally), *acting)

    async def _live_and_die(self, is_at_start: bool) -> str:
        """Returns when the kill came."""
        is_for_jobs = self._chance.random() < LIVES_FOR_JOBS
        longest = self._server.start_seconds if is_at_start else LONGEST_LIFE_SECONDS
        seconds = self._chance.random() * longest
        worker = self._chance.choice(self._users)

        async def come_back(user: User) -> None:
            await attempt(user.ledger.check, self._tally)
            if not is_for_jobs:
                await user.act_until(math.inf)
            elif user is worker:
                await attempt(user.run_a_long_job, self._tally)

        if not is_at_start:
            await self._server.link()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(come_back(each)) for each in self._users if not is_at_start]
            if not is_at_start:
                tasks.append(group.create_task(self._keeper.act_until(math.inf)))
            await asyncio.sleep(seconds)
            self._server.kill()  # First, so that it meets the users in the middle of their work
            for task in tasks:
                task.cancel()
        self._tally.count("kills at start-up" if is_at_start else "kills while serving")
        part_done = stress_files.count_jobs_part_done(self._server.data)
        self._tally.count("kills that left a job part done", part_done > 0)
        for problem in stress_files.database_damage(self._server.data):
            self._tally.fault(Fault.DAMAGE, problem)
        return f"{seconds:.1f} s after {'its start' if is_at_start else 'it was ready'}"

    async def _check_ledgers(self) -> None:
        await asyncio.gather(*(attempt(user.ledger.check, self._tally) for user in self._users))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="of load, without the rests")
    parser.add_argument("--users", type=int, default=32)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=1, help="for the server's kernels")
    parser.add_argument("--weights")
    parser.add_argument("--other-model", help="The admin changes to it and back.")
    parser.add_argument("--replicas", type=int)
    parser.add_argument("--database", help="the URL of an empty one in PostgreSQL")
    args = parser.parse_args()
    folder, tally = Path(tempfile.mkdtemp(prefix="stress-")), Tally()
    print(
        f"The server's data and log are in {folder}, and stay there if the run fails.", flush=True
    )
    with closing(Server(folder, args)) as server:
        asyncio.run(Run(server, args.users, args.seed, tally).perform(args.minutes, args.kills))
    for line in server.tracebacks():
        tally.fault(Fault.TRACEBACK, line)
    print(f"\n{tally.table()}")
    if not tally.has_passed:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
