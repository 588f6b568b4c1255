"""One user of a stress run, who does things at random and notes what the server acknowledges."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from stress_browser import Browser, ChangingModelError, WrongReplyError
from stress_ledger import Job, Ledger, Turn, export_path
from stress_program import Program
from stress_tally import Fault, Tally

PATIENCE_SECONDS = 600
_THINKING_SECONDS = 3
# With no more than these, a server without leaks has no cause to grow.
_MOST_CHATS, _MOST_DOCUMENTS, _MOST_JOBS = 4, 2, 1
_ANIMALS = ("heron", "walrus", "otter", "badger", "falcon", "lemur", "bison", "gecko")
_PLACES = ("harbour", "library", "market", "station", "museum", "bakery", "school", "garden")
_QUESTIONS = ("What is my code word?", "Repeat the code word.", "Write a story about my code word.")


def code_words(count: int, chance: random.Random) -> list[str]:
    """Easy for a small model to copy, and too rare to come by chance."""
    return [f"{chance.choice(_ANIMALS)}{n}" for n in chance.sample(range(10_000, 100_000), count)]


async def attempt(action: Callable[[], Awaitable[object]], tally: Tally) -> None:
    """Whatever cuts it short, a kill too, the user goes on in a new tab."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await action()
    except ChangingModelError:
        tally.count("refusals during a change of model")
    except WrongReplyError as error:
        tally.fault(error.fault, str(error))
    except httpx.TransportError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error  # httpx has swallowed the kill's.
        tally.fault(Fault.WRONG_REPLY, f"{action.__name__}: {error!r}")
    except TimeoutError:
        tally.fault(Fault.HANG, action.__name__)


class User:
    def __init__(self, name: str, word: str, browser: Browser, seed: float, tally: Tally) -> None:
        self.name = name
        self.ledger = Ledger(browser, word, tally)
        self._browser = browser
        self._chance = random.Random(seed)
        self._tally = tally
        self._secret = f"My code word is {word}."
        self._serials = itertools.count(1)
        self._program = Program(self.ledger, self._chance, tally)
        self._collection_id = ""

    async def join(self, invitation: str) -> None:
        await self._browser.call("POST", invitation, data={"name": self.name})
        page = await self._browser.call("POST", "/account/keys", data={"label": "stress"})
        (key,) = re.findall(r'id="key">([^<]+)', page.text)
        self._browser.use_key(key)

    async def act_until(self, deadline: float) -> None:
        weights = {
            self._chat: 6,
            self._stop_an_answer: 2,
            self._leave_during_an_answer: 2,
            self._upload: 2,
            self._abandon_an_upload: 1,
            self._share_or_unshare: 1,
            self._ask_about_a_shared_document: 2,
            self._use_the_api: 3,
            self._hang_up_on_the_api: 1,
            self._program.ask_about_a_file: 1,
            self._program.call_a_tool: 1,
            self._program.go_on_from_a_response: 1,
            self._ask_a_collection: 1,
            self._run_a_job: 1,
            self._delete_a_chat: 1,
            self._delete_a_document: 1,
            self._look_around: 3,
        }
        while True:
            await asyncio.sleep(self._chance.uniform(0, _THINKING_SECONDS))
            if time.monotonic() > deadline:
                return
            (action,) = self._chance.choices(list(weights), list(weights.values()))
            await attempt(action, self._tally)

    async def run_a_long_job(self) -> None:
        """Its rows end over many steps, so that a kill can come between two."""
        await self._run_a_job(fewest_rows=200)

    async def _run_a_job(self, fewest_rows: int = 3) -> None:
        jobs, call = self.ledger.jobs, self._browser.call
        if len(jobs) >= _MOST_JOBS:
            path = next(iter(jobs))
            if await self.ledger.check_job(path) == "running" and self._chance.random() < 0.8:
                jobs[path].is_started = False
                await call("POST", path, (303,), data={"action": "pause"})
                await call("POST", path, (303,), data={"action": "resume"})
                jobs[path].is_started = True
                return self._tally.count("jobs paused and resumed")
            jobs.pop(path, None)
            await call("POST", path, (303,), data={"action": "delete"})
            self.ledger.deleted.append(f"{path}/progress")
            self._tally.count("jobs deleted")
        rows = [f"{n},{self._sentence()}" for n in range(fewest_rows + self._chance.randrange(18))]
        table = "\n".join(["number,text", f"{rows[0]} {self._secret}", *rows[1:]])
        added = await call("POST", "/batch", (303,), files={"file": ("rows.csv", table.encode())})
        job = jobs[added.headers["location"]] = Job(len(rows))
        form = {"action": "run", "kind": "classify", "column": "text", "labels": "early, late"}
        await call("POST", added.headers["location"], (303,), data=form)
        job.is_started = True
        self._tally.count("jobs started")

    async def _chat(self) -> None:
        await self._ask(await self._some_chat())

    async def _stop_an_answer(self) -> None:
        chat_id = await self._some_chat()

        async def stop() -> None:
            await asyncio.sleep(self._chance.expovariate(1 / 3))
            await self._browser.call("POST", f"/page/chats/{chat_id}/stop")
            self._tally.count("stops")

        await self._ask(chat_id, stop)

    async def _leave_during_an_answer(self) -> None:
        chat_id = await self._some_chat()
        if await self._is_cut_short(self._ask(chat_id)):
            self._tally.count("disconnections from the page")

    async def _upload(self) -> None:
        await self._ask(await self._add_document("private", self._secret))

    async def _ask_a_collection(self) -> None:
        call, (old, self._collection_id) = self._browser.call, (self._collection_id, "")
        if old:
            self.ledger.kept.pop(f"/library/{old}", None)
            await call("DELETE", f"/page/collections/{old}")
            self.ledger.deleted.append(f"/library/{old}")
        key = (await call("POST", "/page/collections", json={"name": "Notes"})).json()
        self._collection_id = key
        for text in (self._sentence(), self._secret):
            name = f"part {next(self._serials)}.txt"
            path, content = f"/page/collections/{key}/documents", f"{name}\n\n{text}"
            await call("POST", path, params={"name": name}, content=content)
            self.ledger.kept[f"/library/{key}"] = name.encode()
        self._tally.count("collections made")
        await self._ask(await self._new_chat(collection=key))

    async def _abandon_an_upload(self) -> None:
        async def first_part() -> AsyncIterator[bytes]:
            yield b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'
            yield b"row\n" * 300_000  # Enough to be spooled to a file
            await asyncio.Event().wait()

        document = f"/page/chats/{await self._some_chat()}/documents?name=a.txt"
        path = self._chance.choice((document, "/batch"))
        headers = {"Content-Type": "multipart/form-data; boundary=edge"}
        await self._is_cut_short(
            self._browser.call("POST", path, content=first_part(), headers=headers)
        )
        self._tally.count("disconnections from an upload")

    async def _share_or_unshare(self) -> None:
        """Only handouts, which have no code word."""
        if not any(name.startswith("handout") for name in self.ledger.documents):
            await self._add_document("handout", "This is for everybody.")
        for action in ("share", "unshare"):
            for name, document_id in (await self._browser.listed(action)).items():
                if name.startswith("handout"):
                    body = {"is_shared": action == "share"}
                    await self._browser.call(
                        "PUT", f"/page/documents/{document_id}/shared", json=body
                    )
                    return self._tally.count(f"documents {action}d")

    async def _ask_about_a_shared_document(self) -> None:
        listed = await self._browser.listed("use")
        if shared := [listed[name] for name in listed if name.startswith("handout")]:
            chat_id = await self._new_chat(self._chance.choice(shared))
            if chat_id:
                self._tally.count("chats about a shared document")
                await self._ask(chat_id)

    async def _use_the_api(self) -> None:
        content = f"{self._sentence()} {self._secret} {self._chance.choice(_QUESTIONS)}"
        body = {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": self._chance.randint(8, 40),
            "n": self._chance.choice((1, 1, 2)),
            "temperature": 0.3,
            "seed": self._chance.getrandbits(32),
            "stream": self._chance.random() < 0.5,
        }
        texts: dict[int, str] = {}
        async with self._browser.stream("POST", "/v1/chat/completions", json=body) as response:
            if body["stream"]:
                async for chunk in self._browser.messages(response):
                    if "error" in chunk:
                        raise WrongReplyError(Fault.SERVER_ERROR, str(chunk))
                    (each,) = chunk["choices"]
                    texts[each["index"]] = texts.get(each["index"], "") + each["delta"]["content"]
            else:
                await response.aread()
                choices = response.json()["choices"]
                texts = {each["index"]: each["message"]["content"] for each in choices}
        for text in texts.values():
            self._browser.look_for_foreign_words(text)
            self.ledger.count_answer(text)
        self._tally.count("API calls answered")

    async def _hang_up_on_the_api(self) -> None:
        self._tally.count(
            "disconnections from the API", await self._is_cut_short(self._use_the_api())
        )

    async def _delete_a_chat(self) -> None:
        if self.ledger.chats:
            chat_id = self._chance.choice(list(self.ledger.chats))
            await self.ledger.check_chat(chat_id)
            # The server may clear away a chat that has no question.
            allowed = (200,) if self.ledger.chats.pop(chat_id) else (200, 404)
            await self._browser.call("DELETE", f"/page/chats/{chat_id}", allowed)
            self.ledger.deleted.append(export_path(chat_id))
            self._tally.count("chats deleted")

    async def _delete_a_document(self) -> None:
        if self.ledger.documents:
            name = self._chance.choice(list(self.ledger.documents))
            ids = await self._browser.listed("delete-document")
            del self.ledger.documents[name]
            if name not in ids:
                raise WrongReplyError(Fault.LOST, f"the document {name}")
            await self._browser.call("DELETE", path := f"/page/documents/{ids[name]}")
            self.ledger.deleted.append(path)
            self._tally.count("documents deleted")

    async def _look_around(self) -> None:
        for path in ("/", "/library", "/engine/state", "/batch", "/account", "/page/export"):
            await self._browser.call("GET", path)
        self._tally.count("pages loaded")

    async def _ask(
        self, chat_id: str, meanwhile: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        turns = self.ledger.chats[chat_id]
        # Only the first has the word, so that later answers must find it in the cache.
        question = f"{'' if turns else self._secret} {self._chance.choice(_QUESTIONS)}".strip()
        question = f"{next(self._serials)}. {question}"
        path = f"/page/chats/{chat_id}"
        await self._browser.call("POST", f"{path}/typing")
        # An answer that was left may still run, or the chat's document may just have gone.
        asked = await self._browser.call(
            "POST", f"{path}/turns", (200, 400, 404, 429), json={"text": question}
        )
        if not asked.is_success:
            return self._tally.count("questions refused")
        turns[question] = Turn()
        self._tally.count("questions acknowledged")
        if meanwhile:
            await meanwhile()
        async with contextlib.aclosing(self._browser.updates(chat_id)) as updates:
            async for parts in updates:
                if parts.get("live") == "":
                    turns[question].has_ended = True
                    break
        await self.ledger.check_chat(chat_id)

    async def _some_chat(self) -> str:
        used = [chat_id for chat_id, turns in self.ledger.chats.items() if turns]
        if used and self._chance.random() < 0.75:
            return self._chance.choice(used)
        return await self._new_chat()

    async def _new_chat(self, about: str = "", collection: str = "") -> str:
        """Empty if the document's owner has just taken it away."""
        if len(self.ledger.chats) >= _MOST_CHATS:
            await self._delete_a_chat()
        allowed = (200, 404) if about else (200,)
        path = f"/page/chats?about={about}&collection={collection}"
        response = await self._browser.call("POST", path, allowed)
        if not response.is_success:
            return ""
        chat_id: str = response.json()
        await self._browser.limit_answers(chat_id, self._chance.randint(12, 48))
        self.ledger.chats.setdefault(chat_id, {})
        return chat_id

    async def _add_document(self, kind: str, opening: str) -> str:
        """Returns the new chat that it is in. A few are too long to be read as one section."""
        if len(self.ledger.documents) >= _MOST_DOCUMENTS:
            await self._delete_a_document()
        name, chat_id = f"{kind} {next(self._serials)} of {self.name}.txt", await self._new_chat()
        (length,) = self._chance.choices((3, 12, 120), (6, 3, 1))
        lines = [name, opening, *(self._sentence() for _ in range(length))]
        content = "\n\n".join(lines).encode()
        path = f"/page/chats/{chat_id}/documents"
        await self._browser.call("POST", path, params={"name": name}, content=content)
        self.ledger.documents[name] = content
        self._tally.count("documents uploaded")
        return chat_id

    async def _is_cut_short(self, action: Awaitable[object]) -> bool:
        try:
            async with asyncio.timeout(self._chance.expovariate(1 / 6)):
                await action
        except TimeoutError:
            return True
        return False

    def _sentence(self) -> str:
        return f"The {self._chance.choice(_PLACES)} opens at {self._chance.randint(1, 12)}."
