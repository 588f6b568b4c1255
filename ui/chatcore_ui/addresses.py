"""The addresses at which the server can be reached."""

from __future__ import annotations

import ipaddress
import socket

import psutil

_VIRTUAL = ("docker", "br-", "veth", "virbr", "vbox", "vmnet", "tun", "utun", "wg", "tailscale")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def reachable_at(bound: str) -> list[str]:
    """List this machine's addresses, the likeliest first. Nothing is sent to find them."""
    if bound not in ("0.0.0.0", "::"):
        return [bound]
    family, loopback = (socket.AF_INET6, "::1") if ":" in bound else (socket.AF_INET, "127.0.0.1")
    states, found = psutil.net_if_stats(), []
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == family and name in states and states[name].isup:
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    found.append(
                        (name.lower().startswith(_VIRTUAL), not address.is_private, entry.address)
                    )
    return [address for *_, address in sorted(found)] or [loopback]
