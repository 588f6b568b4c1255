"""Starts a Ray of our own or joins a cluster, and divides its machines among the replicas."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import math
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from chatcore import machine
from chatcore.errors import ChatcoreError
from chatcore.settings import Settings

_OBJECT_STORE_BYTES = 80_000_000  # This is Ray's least. Its default is a third of all memory.
_CONNECT_SECONDS = 5


@contextlib.contextmanager
def ray_session(settings: Settings) -> Iterator[Settings]:
    """Yield the settings with the number of replicas, and the threads of each."""
    if not importlib.util.find_spec("ray"):
        raise ChatcoreError("Replicas need Ray Serve: pip install '.[cluster]'.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with contextlib.ExitStack() as stack:
        yield _join(settings, stack) if settings.ray else _start(settings, stack)


def nodes_for(num_replicas: int, threads: int) -> list[str]:
    """Deal the replicas out to the nodes that have cores left. Each is named by its resource."""
    cores = _cores_of_nodes()
    places = sorted((turn, node) for node in cores for turn in range(cores[node] // threads))
    return [node for _, node in places[:num_replicas]]


def _start(settings: Settings, stack: contextlib.ExitStack) -> Settings:
    assert settings.replicas
    # Despite its name, this is what makes Ray listen on loopback alone, on any system.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Whoever can reach Ray can run any code, and other users of this machine could.
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Ray would put replicas behind all else)
    threads = settings.threads or max(1, machine.allowed_cores() // settings.replicas)
    _connect(
        stack,
        address="local",
        num_cpus=threads * settings.replicas,
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        _temp_dir=stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
    )
    return replace(settings, threads=threads)


def _join(settings: Settings, stack: contextlib.ExitStack) -> Settings:
    advice = "Give the HOST:PORT of its head, and run `ray start --address` on this machine first."
    try:  # Ray itself would try for minutes.
        head = urlsplit(f"//{settings.ray}")
        if not (head.hostname and head.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
        _connect(stack, address=settings.ray)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise ChatcoreError(
            f"Cannot join a Ray cluster at {settings.ray}: {cause}. {advice}"
        ) from error
    if not (cores := _cores_of_nodes()):
        raise ChatcoreError(f"No node of the Ray cluster at {settings.ray} offers a CPU.")
    replicas = settings.replicas or len(cores)
    threads = settings.threads or max(1, min(cores.values()) // math.ceil(replicas / len(cores)))
    if (room := sum(each // threads for each in cores.values())) < replicas:
        raise ChatcoreError(
            f"The cluster has cores for {room} replicas of {threads} threads, and not for {replicas}."
        )
    return replace(settings, replicas=replicas, threads=threads)


def _connect(stack: contextlib.ExitStack, **options: Any) -> None:  # noqa: ANN401
    import ray

    stack.callback(ray.shutdown)
    before = signal.getsignal(signal.SIGTERM)
    ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    if threading.current_thread() is threading.main_thread():  # Ray has put in its own.
        signal.signal(signal.SIGTERM, before)


def _cores_of_nodes() -> Counter[str]:
    import ray

    cores: Counter[str] = Counter()
    for node in ray.nodes():
        if node["Alive"]:
            cores[f"node:{node['NodeManagerAddress']}"] += int(node["Resources"].get("CPU", 0))
    return +cores
