"""A posted form, with its files."""

import tempfile
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import FormData

from chatcore.errors import reporting_os_errors


async def _read_form(request: Request) -> AsyncIterator[FormData]:
    """FastAPI's own reading would report a full disk as a parse error."""
    with reporting_os_errors(tempfile.gettempdir()):  # A large file is kept there.
        posted = await request.form()
    try:
        yield posted
    finally:
        await posted.close()


Posted = Annotated[FormData, Depends(_read_form)]
