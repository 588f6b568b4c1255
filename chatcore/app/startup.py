"""Opens a data folder and loads its model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from chatcore.accounts.limits import Limits
from chatcore.app.choosing import Notices, fetch_encoders, with_model
from chatcore.settings import Settings

if TYPE_CHECKING:
    from chatcore.app.app import App


@contextmanager
def open_app(settings: Settings, notices: Notices, limits: Limits | None = None) -> Iterator[App]:
    from chatcore.store.store import Store

    with closing(Store(settings.data_dir)) as store:
        notices.warn(store.strays().warning(store.folder))
        settings = with_model(settings, notices)
        notices.tell(f"Loading {settings.model}")
        from chatcore.llm.loading.model_files import ModelFiles

        model = ModelFiles(settings)  # It hashes the weights while torch is being imported.
        fetch_encoders(settings, notices)
        from chatcore.app.app import App
        from chatcore.llm.llm import LLM

        with closing(App(LLM(settings, model), store, limits)) as app:
            notices.warn(app.llm.warning)
            yield app
