"""A room of users through the page's own routes, beside the engine alone on the very same prompts.

The users are coroutines in a second process, which speak HTTP as the page's script does: they join,
open the shared document, ask in turn, and follow each answer to its end on their tab's stream.
The encoders are off unless asked for, since the engine alone neither searches nor checks.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import socket
import statistics
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from chatcore.engine.protocol import Event, Finished, Progress, Request
from chatcore.settings import SMALL_MODEL, Settings

if TYPE_CHECKING:
    from chatcore.engine.client import EngineClient, Listener


class Visitor:
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        self._chat_id = ""

    async def arrive(self, invitation: str, name: str, document_id: str) -> None:
        await self._client.post(f"/join/{invitation}", data={"name": name})
        self._chat_id = (await self._client.post(f"/page/chats?about={document_id}")).json()
        self._updates = self._follow()
        while "Ready: " not in await anext(self._updates):
            pass

    async def ask(self, questions: list[str]) -> None:
        path = f"/page/chats/{self._chat_id}"
        for question in questions:
            await self._client.post(f"{path}/typing")
            (await self._client.post(f"{path}/turns", json={"text": question})).raise_for_status()
            while 'class=\\"receipt' not in (update := await anext(self._updates)):
                pass
            if 'role=\\"alert' in update:
                raise RuntimeError(f"no answer to {question!r}: {update[-2000:]}")
        await self._updates.aclose()

    async def _follow(self) -> AsyncGenerator[str]:
        async with self._client.stream("GET", f"/page/events?chat={self._chat_id}") as stream:
            async for line in stream.aiter_lines():
                yield line


def visit(url: str, invitation: str, document_id: str, questions: list[list[str]]) -> float:
    """The seconds from the first question to the last answer."""

    async def run() -> float:
        visitors = [Visitor(httpx.AsyncClient(base_url=url, timeout=600)) for _ in questions]
        await asyncio.gather(
            *(each.arrive(invitation, uuid.uuid4().hex, document_id) for each in visitors)
        )
        started = time.perf_counter()
        await asyncio.gather(*map(Visitor.ask, visitors, questions))
        return time.perf_counter() - started

    return asyncio.run(run())


def replay(engine: EngineClient, requests: list[Request]) -> float:
    """Tokens a second. Each user's requests follow each other, in a scope that has none cached."""
    by_user = defaultdict(list)
    for request in requests:
        by_user[request.scope].append(replace(request, scope=f"{request.scope}-again"))

    def run(own: list[Request]) -> None:
        ended = threading.Semaphore(0)

        def listen(event: Event) -> None:
            if isinstance(event, Finished):
                ended.release()

        for request in own:
            engine.submit(request, listen)
            ended.acquire()

    before, started = engine._engine.totals.written_tokens, time.perf_counter()
    with ThreadPoolExecutor(len(by_user)) as threads:
        list(threads.map(run, by_user.values()))
    return (engine._engine.totals.written_tokens - before) / (time.perf_counter() - started)


def main() -> None:
    # Here, so that the users' process does not import them
    from chatcore.accounts.accounts import Accounts
    from chatcore.accounts.limits import Limits
    from chatcore.app.app import App
    from chatcore.documents.document import read_document
    from chatcore.llm.llm import LLM
    from chatcore.store.store import Store
    from chatcore_ui.access import Access
    from chatcore_ui.cli.startup import importing
    from chatcore_ui.listener import Listener as Http

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("article", type=Path, help="NAME.txt, with its questions in NAME.jsonl")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--users", type=int, default=20)
    parser.add_argument("--questions", type=int, default=3, help="for each user")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--encoders", action="store_true")
    args = parser.parse_args()
    rows = args.article.with_suffix(".jsonl").read_text("utf-8").splitlines()
    texts = [json.loads(row)["question"] for row in rows]
    questions = [texts[user :: args.users][: args.questions] for user in range(args.users)]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Store(Path(folder))) as store,
        closing(
            App(LLM(Settings(Path(folder), args.model, encoders=args.encoders)), store, Limits())
        ) as room,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as users,
    ):
        engine, library, accounts = room.llm.engine, room.library(), Accounts(store)
        library.share(document_id := library.add(read_document(args.article)), True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with importing():
            from chatcore_ui.server import build_site

            app = build_site(
                room, Settings(room.store.folder), accounts, Access(loopback_only=False), url
            )
        sys.setswitchinterval(0.001)  # As `chatcore serve` does
        (server := Http(listener)).open(app)

        computed: dict[int, int] = {}  # Of the document, by each request's id
        requests: list[Request] = []
        submit = engine.submit

        def record(request: Request, listener: Listener) -> None:
            requests.append(request)
            computed[request.id] = shared = request.shared_spans[-1].end

            def listen(event: Event) -> None:
                if isinstance(event, Progress):
                    computed[request.id] = max(0, shared - sum(event.cached_tokens.values()))
                listener(event)

            submit(request, listen)

        shares, totals = [], engine._engine.totals
        for _ in range(args.rounds):  # The two take turns, since the machine's speed drifts.
            engine.submit, before = record, totals.written_tokens  # type: ignore[method-assign]
            visiting = users.submit(visit, url, accounts.invitation(), document_id, questions)
            seconds = visiting.result()
            page = (totals.written_tokens - before) / seconds
            engine.submit = submit  # type: ignore[method-assign]
            asked, requests[:] = [each for each in requests if each.max_new_tokens], []
            shares.append(page / (alone := replay(engine, asked)))
            print(
                f"{len(asked)} answers; tokens a second: page {page:.1f}, engine alone {alone:.1f}"
            )
        server.close()
        length = asked[0].shared_spans[-1].end
        print(f"its {length:,} tokens were computed {sum(computed.values()) / length:.2f} times")
        print(f"the page's median share: {statistics.median(shares):.0%}")


if __name__ == "__main__":
    main()
