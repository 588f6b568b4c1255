"""Believes what a named proxy says of the client, the host and the path's prefix, and nobody else."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from contextvars import ContextVar

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chatcore.errors import ChatcoreError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
# The browser sees the site under this path. It is empty, or such as "/chat".
prefix: ContextVar[str] = ContextVar("prefix", default="")
_PREFIX = re.compile(r"(?:/[\w~-][\w.~-]*)*", re.ASCII)


def parse_proxies(given: Iterable[str]) -> tuple[Network, ...]:
    spelt = (
        it for each in given for it in (("127.0.0.1", "::1") if each == "localhost" else (each,))
    )
    try:
        return tuple(ipaddress.ip_network(each, strict=False) for each in spelt)
    except ValueError as error:
        raise ChatcoreError(
            f"--proxy needs an address such as 127.0.0.1 or 10.0.0.0/24: {error}."
        ) from error


def site_url(request: Request) -> str:
    return str(request.base_url).rstrip("/") + prefix.get()


class Forwarded:
    def __init__(self, app: ASGIApp, proxies: tuple[Network, ...]) -> None:
        self._app = app
        self._proxies = proxies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, said = MutableHeaders(scope=scope), {}
        for name in ("for", "host", "proto", "prefix"):
            said[name] = (
                ",".join(headers.getlist(f"x-forwarded-{name}")).replace(" ", "").split(",")
            )
            del headers[f"x-forwarded-{name}"]  # Gradio would believe anybody's.
        scope["is_forwarded"] = bool(scope.get("client")) and self._is_proxy(scope["client"][0])
        path = said["prefix"][-1].rstrip("/") if scope["is_forwarded"] else ""
        prefix.set(path if _PREFIX.fullmatch(path) else "")
        if scope["is_forwarded"]:
            # A client can put anything at the list's start, so the last that is no proxy counts.
            clients = (each for each in reversed(said["for"]) if each and not self._is_proxy(each))
            scope["client"] = next(clients, scope["client"][0]), 0
            headers["host"] = said["host"][-1] or headers.get("host", "")
            scope["scheme"] = "https" if said["proto"][-1] == "https" else scope["scheme"]

        async def send_under_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                replied = MutableHeaders(scope=message)
                if (location := replied.get("location", "")).startswith("/"):
                    replied["location"] = prefix.get() + location
            await send(message)

        await self._app(scope, receive, send_under_prefix if prefix.get() else send)

    def _is_proxy(self, address: str) -> bool:
        try:
            return any(ipaddress.ip_address(address) in each for each in self._proxies)
        except ValueError:
            return False
