"""A posted form with its files, and each user's turns at parsing those."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import FormData

from chatcore.errors import reporting_os_errors

# Each user has two places, so that one person's slow files do not hold up the rest.
parsing: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))


async def _read_form(request: Request) -> AsyncIterator[FormData]:
    """FastAPI's own reading would report a full disk as a parse error."""
    with reporting_os_errors(tempfile.gettempdir()):  # A large file is kept there.
        posted = await request.form()
    try:
        yield posted
    finally:
        await posted.close()


Posted = Annotated[FormData, Depends(_read_form)]
