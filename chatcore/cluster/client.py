"""The replicas as one engine. A lost replica's requests go on from their last token on another."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, cast

from chatcore.cluster.flight import Flight
from chatcore.cluster.replica import Greeting, LostError
from chatcore.cluster.routing import Router
from chatcore.engine import protocol
from chatcore.engine.client import EngineClient, Listener
from chatcore.engine.protocol import (
    Census,
    Command,
    Event,
    Finished,
    Holding,
    Reply,
    Request,
    Totals,
)
from chatcore.errors import ChatcoreError, EngineError, ModelError

if TYPE_CHECKING:
    from chatcore.cluster.link import Link

_MAX_MOVES = 3  # A request that kills replicas must not get to them all.
_STRANDED_SECONDS = 120
_RETRY_SECONDS = 1
_NONE_UP = "No replica is running just now. Try again in a minute."
_STOPPED = "The engine has stopped. Restart Chatcore."
_log = logging.getLogger(__name__)


class ClusterClient(EngineClient):
    """Listeners run on the thread that follows their replica."""

    def __init__(
        self, links: list[Link], model: str, find_stale: Callable[[set[str]], list[str]]
    ) -> None:
        """`find_stale` picks the tags that name anything deleted."""
        self._links, self._model, self._find_stale = links, model, find_stale
        self._lock = threading.RLock()
        self._flights: dict[int, Flight] = {}
        self._num_calls: Counter[int] = Counter()  # These are under way on each replica.
        self._closed = threading.Event()
        with ThreadPoolExecutor(len(links)) as threads:
            infos = [each.info for each in threads.map(self._join, range(len(links)))]
        self.info = min(infos, key=lambda info: info.max_tokens)._replace(num_replicas=len(links))
        self._router = Router(self.info)
        self._followers = [
            threading.Thread(target=self._follow, args=[index], name="replica", daemon=True)
            for index in range(len(links))
        ]
        for thread in self._followers:
            thread.start()

    def call(self, command: Command[Reply]) -> Reply:
        return cast(Reply, self._handle(command))

    def submit(self, request: Request, listener: Listener) -> None:
        flight = Flight(request, listener)
        self._look_for(request)
        with self._lock:
            self._up()
            self._flights[request.id] = flight
        try:
            self._send(flight)
        except Exception:
            self._drop(flight)
            raise

    def _handle(self, command: Command[Any]) -> object:
        match command:
            case protocol.IsRunning():
                return not self._closed.is_set()
            case protocol.IsReady():
                return not self._closed.is_set() and any(it.state == "up" for it in self._links)
            case protocol.Cancel(request_id):
                self._cancel(request_id)
            case protocol.CountUnfinished(scope):
                requests = (each.request for each in self._flights.copy().values())
                return sum(it.scope == scope and not it.is_background for it in requests)
            case protocol.CountAhead(request_id):
                return self._count_ahead(request_id)
            case protocol.BringBack(tags):
                with self._lock, contextlib.suppress(EngineError):
                    self._links[self._router.last_of(tags, self._up())].send(command)
            case protocol.Discard(tag):
                with self._lock:
                    for index in self._router.holders_of(tag):
                        self._links[index].send(command)
            case protocol.CountCached(request, is_for_display=True):
                with self._lock:
                    return self._router.count_prefilled(request)
            case protocol.CountCached(request):
                self._look_for(request)
                return self._ask_one(command, lambda up: self._router.choose(request, up).replica)
            case protocol.Forget():
                return self._forget(command)
            case protocol.ListTags():
                return {tag for tags in self._ask_all(command) for tag in tags or ()}
            case protocol.TakeCensus():
                return _summed(self._ask_all(command))
            case protocol.Shutdown():
                self._shut_down()
            case _:
                return self._ask_one(command, self._least_busy)
        return None

    def _up(self) -> list[int]:
        if self._closed.is_set():
            raise EngineError(_STOPPED)
        if not (up := [index for index, link in enumerate(self._links) if link.state == "up"]):
            raise EngineError(_NONE_UP)
        return up

    def _look_for(self, request: Request) -> None:
        with self._lock:
            is_new = self._router.is_new(request)
        for index, count in enumerate(
            self._ask_all(protocol.CountCached(request)) if is_new else ()
        ):
            with self._lock:
                self._router.learn(index, request, count or 0)

    def _ask_one(self, command: Command[Any], choose: Callable[[list[int]], int]) -> object:
        tried: set[int] = set()
        while left := [each for each in self._up() if each not in tried]:
            with self._lock:
                tried.add(index := choose(left))
                self._num_calls[index] += 1
            try:
                with contextlib.suppress(LostError):
                    return self._links[index].call(command)
            finally:
                with self._lock:
                    self._num_calls[index] -= 1
        raise EngineError(_NONE_UP)

    def _least_busy(self, up: list[int]) -> int:
        return min(up, key=lambda it: (self._num_calls[it], self._router.count_placed(it)))

    def _ask_all(self, command: Command[Reply]) -> list[Reply | None]:
        if self._closed.is_set() and not isinstance(command, protocol.Shutdown):
            raise EngineError(_STOPPED)
        sent = [None if link.state == "down" else link.send(command) for link in self._links]
        replies: list[Reply | None] = [None] * len(sent)
        for index, each in enumerate(sent):
            with contextlib.suppress(LostError):
                replies[index] = None if each is None else self._links[index].wait(each)
        return replies

    def _forget(self, command: protocol.Forget) -> bool:
        """The tags count as missed by a replica until it has confirmed."""
        tags = set(command.tags)
        with self._lock:
            # A request that is between two replicas would compute its deleted text again.
            for flight in self._flights.values():
                request = flight.request
                if tags & {request.tag, *(each.scope for each in request.shared_spans)}:
                    flight.is_cancelled = True
            for link in self._links:
                link.missed.update(tags)
            sent = [(link, link.send(command)) for link in self._links if link.state != "down"]
        for link, each in sent:
            with contextlib.suppress(LostError):
                link.wait(each)
                link.missed.difference_update(tags)
        return not any(link.missed for link in self._links)

    def _send(self, flight: Flight) -> None:
        """If the replica is lost meanwhile, its follower moves the request."""
        with self._lock:
            flight.placement = self._router.place(flight.request, self._up())
            link = self._links[flight.placement.replica]
            session, sent = link.session, link.send(protocol.Submit(flight.rest()))
        try:
            link.wait(sent)
        except LostError:
            link.end(session)  # If only this call has failed, nothing else would move the request.
        if flight.is_cancelled:  # The cancel may have overtaken it.
            link.send(protocol.Cancel(flight.request.id))

    def _cancel(self, request_id: int) -> None:
        with self._lock:
            if (flight := self._flights.get(request_id)) and not flight.is_cancelled:
                flight.is_cancelled = True
                if flight.placement:
                    self._links[flight.placement.replica].send(protocol.Cancel(request_id))

    def _count_ahead(self, request_id: int) -> int:
        """It is an estimate, since the page asks from its event loop."""
        flights = self._flights.copy()
        if not (own := flights.get(request_id)) or own.written or not (place := own.placement):
            return 0
        earlier = list(flights.values())[: list(flights).index(request_id)]
        waiting = (it for it in earlier if not (it.written or it.request.is_background))
        there = (it for it in waiting if it.placement and it.placement.replica == place.replica)
        return len({each.request.scope for each in there})

    def _join(self, index: int) -> Greeting:
        link = self._links[index]
        try:
            greeting = link.greet()
        except ChatcoreError as error:
            raise ModelError(f"Replica {index + 1} cannot start: {error}") from error
        if greeting.model != self._model:
            raise ModelError(
                f"Replica {index + 1} has another model under this name: its files differ from "
                "those on this machine. Give every node the same ones."
            )
        with self._lock:
            link.state, missed = "joining", list(link.missed)
        stale = self._find_stale(link.call(protocol.ListTags()))
        link.call(protocol.Forget([*missed, *stale], "It was deleted."))
        link.missed.difference_update(missed)
        link.state = "up"
        return greeting

    def _follow(self, index: int) -> None:
        link, last_problem = self._links[index], ""
        while True:
            for batch in link.events() if link.state == "up" else ():
                for request_id, event in batch:
                    self._deliver(request_id, event)
            with self._lock:
                was_up, link.state = link.state == "up", "down"
                for flight in self._flights.values():
                    if flight.placement and flight.placement.replica == index:
                        self._router.remove(flight.placement)
                        flight.placement = None
                        threading.Thread(target=self._move, args=[flight], daemon=True).start()
            if was_up and not self._closed.is_set():
                _log.warning("Replica %d is down. Its answers go on elsewhere.", index + 1)
            if self._closed.wait(_RETRY_SECONDS):
                return
            try:
                self._join(index)
                _log.warning("Replica %d is back.", index + 1)
            except ChatcoreError as error:
                if last_problem != (last_problem := str(error)) and not self._closed.is_set():
                    _log.warning("%s", error)

    def _move(self, flight: Flight) -> None:
        flight.num_moves += 1
        deadline = time.monotonic() + _STRANDED_SECONDS
        while not (ending := flight.ending(self.info.max_tokens)):
            if self._closed.is_set():
                ending = Finished("interrupted")
            elif flight.num_moves > _MAX_MOVES or time.monotonic() > deadline:
                ending = Finished("error", "Its replica was lost, and no other could finish it.")
            else:
                try:
                    return self._send(flight)
                except EngineError:
                    self._closed.wait(_RETRY_SECONDS)
                except ChatcoreError as error:
                    ending = Finished("error", str(error))
            if ending:
                break
        self._deliver(flight.request.id, ending)

    def _deliver(self, request_id: int, event: Event) -> None:
        if not (flight := self._flights.get(request_id)) or not flight.note(event):
            return
        if isinstance(event, Finished):
            self._drop(flight)
        try:
            flight.listener(event)
        except Exception:  # The other requests of its replica must go on.
            _log.exception("A listener failed")
            self._cancel(request_id)

    def _drop(self, flight: Flight) -> None:
        with self._lock:
            if self._flights.pop(flight.request.id, None) and flight.placement:
                self._router.remove(flight.placement)

    def _shut_down(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        were_up = [
            thread
            for thread, it in zip(self._followers, self._links, strict=True)
            if it.state == "up"
        ]
        self._ask_all(protocol.Shutdown())
        for thread in were_up:  # They deliver the last events.
            thread.join(_STRANDED_SECONDS)
        for request_id in list(self._flights):
            self._deliver(request_id, Finished("interrupted"))


def _summed(each_replica: list[Census | None]) -> Census:
    counted = [each for each in each_replica if each]
    holdings: dict[str, Holding] = {}
    for tag, own in (pair for census in counted for pair in census.holdings.items()):
        holding = holdings.setdefault(tag, Holding())
        holding.follows = holding.follows or own.follows
        holding.blocks.update(own.blocks)
        holding.num_requests += own.num_requests
    return Census(
        Totals(*map(sum, zip(*(astuple(each.totals) for each in counted), strict=True))),
        sum(each.num_writing for each in counted),
        sum(each.num_queued for each in counted),
        sum(each.num_preemptions for each in counted),
        sum(each.num_busy_blocks for each in counted),
        holdings,
        tuple(each_replica),
    )
