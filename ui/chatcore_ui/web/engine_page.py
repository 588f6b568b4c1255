"""The engine page. Nothing is gathered for it but when an open page asks."""

import time
from dataclasses import asdict

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from chatcore.chat.overview import list_cache
from chatcore.engine.protocol import TakeCensus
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
        engine = chats.llm.engine
        census = engine.call(TakeCensus())
        job_names = {job.id: job.name for job in queue.all(chats.owner_id)}
        state = asdict(census.totals) | {
            "seconds": time.monotonic(),
            "reuse_ratio": census.totals.reuse_ratio,
            "num_writing": census.num_writing,
            "num_queued": census.num_queued,
            "block_tokens": engine.info.block_tokens,
            "capacity": engine.info.tier_blocks,
            "entries": [each._asdict() for each in list_cache(chats, census.holdings, job_names)],
        }
        return JSONResponse(state, headers=PRIVATE)

    return router
