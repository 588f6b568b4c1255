"""Which host names and other web sites may reach the server."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from chatcore.errors import ChatcoreError
from chatcore_ui.addresses import is_loopback
from chatcore_ui.forwarded import Network

_USUAL_PORTS = {"http": ":80", "https": ":443"}


class Access(NamedTuple):
    loopback_only: bool
    hosts: frozenset[str] = frozenset()  # These are answered beside the loopback names.
    origins: frozenset[str] = frozenset()  # Pages from these may call /v1.
    proxies: tuple[Network, ...] = ()

    def allows_host(self, host: str) -> bool:
        name = _host_name(host)
        return not self.loopback_only or is_loopback(name) or name in self.hosts

    def allows_origin(self, origin: str) -> bool:
        return not self.origins.isdisjoint([origin, "*"])


def parse_hosts(given: Iterable[str]) -> frozenset[str]:
    names = {each: _host_name(each.rpartition("://")[2]) for each in given}
    for each, name in names.items():
        if not name or "*" in name:
            raise ChatcoreError(
                f"--allow-host needs a name such as chat.example.org, not {each!r}."
            )
    return frozenset(names.values())


def parse_origins(given: Iterable[str]) -> frozenset[str]:
    """Spell each as a browser does."""
    origins = set()
    for each in given:
        scheme, _, rest = each.lower().partition("://")
        host = rest.partition("/")[0].removesuffix(_USUAL_PORTS.get(scheme, ""))
        if each != "*" and ("*" in host or not _host_name(host)):
            raise ChatcoreError(
                f"--allow-origin needs an origin such as http://localhost:3000, or *, not {each!r}."
            )
        origins.add(each if each == "*" else f"{scheme}://{host}")
    return frozenset(origins)


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
