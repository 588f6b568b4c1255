"""Opens a data folder and loads its model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from chatcore.accounts.limits import Limits
from chatcore.app.choosing import Notices, fetch_encoders, with_model
from chatcore.settings import Settings

if TYPE_CHECKING:
    from chatcore.app.app import App


@contextmanager
def open_app(settings: Settings, notices: Notices, limits: Limits | None = None) -> Iterator[App]:
    from chatcore.store.store import Store

    with closing(Store(settings.data_dir, settings.database)) as store, ExitStack() as stack:
        notices.warn(store.strays().warning(store.folder))
        if has_replicas := settings.replicas or settings.ray:
            from chatcore.cluster.ray_session import ray_session

            settings = stack.enter_context(ray_session(settings))
        settings = with_model(settings, notices)
        notices.tell(f"Loading {settings.model}")
        from chatcore.llm.loading.model_files import ModelFiles

        model = ModelFiles(settings)  # It hashes the weights while torch is being imported.
        fetch_encoders(settings, notices)
        from chatcore.app.app import App
        from chatcore.llm.llm import LLM

        if has_replicas:
            from chatcore.cluster.deployment import deployed
            from chatcore.library.cleanup import stale_tags

            replicas = deployed(settings, model, partial(stale_tags, store=store))
            llm = LLM(settings, model, lambda: stack.enter_context(replicas))
        else:
            llm = LLM(settings, model)
        with closing(App(llm, store, limits)) as app:
            notices.warn(app.llm.warning)
            yield app
