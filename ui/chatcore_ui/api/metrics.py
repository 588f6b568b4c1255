"""`/metrics`: the engine page's figures, for Prometheus. They are gathered only when asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chatcore.app.app import App
from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import TIERS, Census, TakeCensus


def metrics_routes(app: App) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics")
    def metrics() -> Response:
        return Response(
            generate_latest(_Figures(app.llm.engine)), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return router


class _Figures(Collector):
    def __init__(self, engine: EngineClient) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        census = self._engine.call(TakeCensus())
        totals, info = census.totals, self._engine.info
        for name, text, value in (
            ("requests", "Requests that have ended.", totals.finished_requests),
            ("written_tokens", "Tokens of answers.", totals.written_tokens),
            ("read_tokens", "Tokens of prompts that were computed.", totals.prefilled_tokens),
            ("reused_tokens", "Tokens of prompts that were found cached.", totals.reused_tokens),
            ("saved_seconds", "What reading those would have taken.", totals.saved_seconds),
            ("preemptions", "Times that a request gave up the pool.", census.num_preemptions),
        ):
            yield CounterMetricFamily(f"chatcore_{name}", text, value)
        for name, text, value in (
            ("writing_requests", "Requests whose answers are being written.", census.num_writing),
            ("queued_requests", "Requests that have no first token yet.", census.num_queued),
            ("reuse_ratio", "The share of prompts' tokens that was reused.", totals.reuse_ratio),
            ("kv_busy_blocks", "Pool blocks that requests or swaps hold.", census.num_busy_blocks),
        ):
            yield GaugeMetricFamily(f"chatcore_{name}", text, value)
        used = GaugeMetricFamily(
            "chatcore_kv_blocks", "By the fastest tier that has each.", labels=["tier"]
        )
        room = GaugeMetricFamily(
            "chatcore_kv_capacity_blocks", "What a tier can hold.", labels=["tier"]
        )
        for tier in TIERS:
            used.add_metric([tier], sum(each.blocks[tier] for each in census.holdings.values()))
            room.add_metric([tier], info.tier_blocks[tier] * info.num_replicas)
        yield from (used, room)
        if census.replicas:
            yield from _by_replica(census.replicas)


def _by_replica(replicas: tuple[Census | None, ...]) -> Iterator[Metric]:
    def family(
        kind: type[GaugeMetricFamily | CounterMetricFamily],
        name: str,
        text: str,
        value: Callable[[Census], float],
    ) -> Metric:
        metric = kind(f"chatcore_replica_{name}", text, labels=["replica"])
        for number, each in enumerate(replicas, 1):
            metric.add_metric([str(number)], value(each) if each else 0)
        return metric

    gauge, counter = partial(family, GaugeMetricFamily), partial(family, CounterMetricFamily)
    yield gauge("up", "Whether it answers.", lambda _: 1)
    yield gauge("requests", "Requests under way.", lambda it: it.num_writing + it.num_queued)
    yield counter("written_tokens", "Tokens of answers.", lambda it: it.totals.written_tokens)
    yield counter(
        "read_tokens", "Tokens that were computed.", lambda it: it.totals.prefilled_tokens
    )
    yield counter(
        "reused_tokens", "Tokens that were found cached.", lambda it: it.totals.reused_tokens
    )
