"""`/metrics`: the engine page's figures, for Prometheus. They are gathered only when asked for."""

from __future__ import annotations

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chatcore.app.app import App
from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import TIERS, TakeCensus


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
        totals = census.totals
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
            room.add_metric([tier], self._engine.info.tier_blocks[tier])
        yield from (used, room)
