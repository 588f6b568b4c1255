"""`chatcore bench`."""

import tempfile
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from chatcore.app.choosing import with_model
from chatcore.settings import Settings
from chatcore_ui.cli.console import TERMINAL, console, warn
from chatcore_ui.cli.settings_options import MODEL, takes_settings


@takes_settings(*MODEL)
def bench(settings: Settings) -> None:
    """Measure this machine's speed beside its limits, in about a minute. Nothing is stored."""
    settings = with_model(settings, TERMINAL, remembers=False)
    console.print(f"Loading {settings.model}")
    from chatcore.llm import speed
    from chatcore.llm.llm import LLM
    from chatcore.llm.loading import hardware
    from chatcore_kernels.cpu.backend import CpuBackend

    sample = (files("chatcore_ui.web") / "sample.md").read_text("utf-8")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(LLM(replace(settings, data_dir=Path(folder), disk_cache=0))) as llm,
    ):
        warn(llm.warning)
        backend = llm.backend
        instruction_set = getattr(backend, "instruction_set", None)
        means = "the GPU" if backend.is_gpu else f"{hardware.num_threads(settings)} threads"
        print(
            f"{settings.model} in {backend.weights.name}, on "
            f"{instruction_set or backend.name} with {means}"
        )
        limits = hardware.probe_limits(backend) if isinstance(backend, CpuBackend) else None
        if limits:
            reading, multiplying = (each / 1e9 for each in limits)
            print(
                f"This machine reads {reading:.1f} GB/s, and multiplies at {multiplying:.0f} GOP/s\n"
            )
        for name, value, unit, limit in speed.measure(llm, limits, sample):
            share = f"{value / limit:5.0%} of the limit, {limit:.0f}" if limit else ""
            print(
                f"{name:28}{value:8.{2 if unit == 's' else 1}f} {unit:9}{share}".rstrip(),
                flush=True,
            )
