"""Deploys the replicas. Each is an application of its own, since a deletion must reach each by name."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import ray
from ray import serve

from chatcore import machine
from chatcore.cluster.client import ClusterClient
from chatcore.cluster.link import Link
from chatcore.cluster.ray_session import nodes_for
from chatcore.cluster.replica import HEARTBEAT_SECONDS, Loader, Replica
from chatcore.engine.client import EngineClient
from chatcore.errors import ModelError
from chatcore.llm.llm import LLM
from chatcore.llm.loading.hardware import choose_backend, weight_bytes
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.model import encoder_files
from chatcore.model.config import read_config
from chatcore.settings import Settings
from chatcore.sizes import format_size

# A replica's process takes about this, and as much again for its encoders.
_BYTES_BESIDE_WEIGHTS = 600_000_000
_MAX_CALLS_AT_ONCE = 10_000  # Ray Serve would otherwise queue what the engine should batch.


@contextlib.contextmanager
def deployed(
    settings: Settings, model: ModelFiles, find_stale: Callable[[set[str]], list[str]]
) -> Iterator[ClusterClient]:
    assert settings.replicas and settings.threads
    nodes, digest = nodes_for(settings.replicas, settings.threads), model.digest
    has_encoders = settings.encoders and encoder_files.are_here()
    own = replace(
        settings, data_dir=settings.data_dir.resolve(), database=None, encoders=has_encoders
    )
    if Path(model.name).exists():
        own = replace(own, model=str(Path(model.name).resolve()))
    has_gpus = (
        settings.device != "cpu" and ray.cluster_resources().get("GPU", 0) >= settings.replicas
    )
    own = own if has_gpus or settings.device == "cuda" else replace(own, device="cpu")
    # The names come back after a crash, so that the last run's replicas are replaced.
    name = (
        "chatcore-"
        + hashlib.sha256(f"{socket.gethostname()} {own.data_dir}".encode()).hexdigest()[:12]
    )
    load = partial(_load, own, max(map(nodes.count, nodes)))
    try:
        links = start_replicas(name, nodes, load, settings.threads, has_gpus)
        yield ClusterClient(links, digest, find_stale)
    finally:
        if settings.ray:  # A Ray of our own takes them with it.
            remove_replicas(name)


def start_replicas(
    name: str, nodes: list[str], load: Loader, num_cpus: float, has_gpus: bool
) -> list[Link]:
    """Each keeps to its node, which has its disk tier, and whose memory it has been sized for."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    serve.start(proxy_location="Disabled", logging_config=quiet)
    deployment = serve.deployment(
        Replica,
        max_ongoing_requests=_MAX_CALLS_AT_ONCE,
        health_check_period_s=HEARTBEAT_SECONDS,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=1,
        logging_config=quiet,
    )
    remove_replicas(name)
    targets = []
    for number, node in enumerate(nodes):
        needs = {"num_cpus": num_cpus, "num_gpus": int(has_gpus), "resources": {node: 0.001}}
        bound = deployment.options(ray_actor_options=needs).bind(load)
        targets.append(serve.RunTarget(bound, f"{name}-{number}", None))
    try:
        return list(map(Link, serve.run_many(targets)))
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise ModelError(
            f"The replicas cannot start: {cause}. Each node needs this Chatcore."
        ) from error


def remove_replicas(name: str) -> None:
    for each in serve.status().applications:
        if each.startswith(f"{name}-"):
            serve.delete(each)


def _load(settings: Settings, num_on_node: int) -> tuple[EngineClient, str]:
    """This runs in the replica, which takes its share of its machine's memory."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    model = ModelFiles(settings)
    config = read_config(model.folder)
    backend = choose_backend(settings, config)
    if not backend.is_gpu:
        need = weight_bytes(config, backend) + _BYTES_BESIDE_WEIGHTS * (1 + settings.encoders)
        need, total = need + (settings.kv_memory or 0), machine.total_memory()
        if (spare := total // num_on_node - need) < 0:
            raise ModelError(
                f"There is too little memory: each replica needs {format_size(need)}, and its machine "
                f"has {format_size(total)} for {num_on_node}. Use fewer, or a smaller model."
            )
        if num_on_node > 1:
            host_memory = spare // 8 if settings.host_memory is None else settings.host_memory
            settings = replace(
                settings, kv_memory=settings.kv_memory or spare // 3, host_memory=host_memory
            )
    if settings.encoders:
        encoder_files.fetch()
    return LLM(settings, model).engine, model.digest
