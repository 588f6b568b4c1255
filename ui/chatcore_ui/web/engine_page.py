"""The engine page. Nothing is gathered for it but when an open page asks."""

import time
from dataclasses import asdict

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from chatcore.chat.cache_listing import list_cache
from chatcore.engine.protocol import Census, TakeCensus
from chatcore.jobs.queue import JobQueue
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.response_headers import PRIVATE
from chatcore_ui.web.templating import show


def engine_routes(queue: JobQueue) -> APIRouter:
    router = APIRouter(prefix="/engine")

    @router.get("")
    def engine_page(chats: OwnChats) -> Response:
        return show("engine", model=chats.llm.model_name)

    @router.get("/state")
    def engine_state(chats: OwnChats) -> Response:
        engine, info = chats.llm.engine, chats.llm.engine.info
        census = engine.call(TakeCensus())
        job_names = {job.id: job.name for job in queue.all(chats.owner_id)}
        state = asdict(census.totals) | {
            "seconds": time.monotonic(),
            "reuse_ratio": census.totals.reuse_ratio,
            "num_writing": census.num_writing,
            "num_queued": census.num_queued,
            "block_tokens": engine.info.block_tokens,
            "capacity": {tier: each * info.num_replicas for tier, each in info.tier_blocks.items()},
            "replicas": [each and _replica_row(each) for each in census.replicas],
            "entries": [each._asdict() for each in list_cache(chats, census.holdings, job_names)],
        }
        return JSONResponse(state, headers=PRIVATE)

    return router


def _replica_row(census: Census) -> list[int]:
    totals = census.totals
    counts = totals.prefilled_tokens, totals.reused_tokens, totals.written_tokens
    return [census.num_writing, census.num_queued, *counts]
