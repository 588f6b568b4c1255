"""The options that make up `Settings`, written once for all the commands that take them."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from chatcore.settings import Device, Settings, Weights
from chatcore_ui.cli.options import DEFAULT_DATA_DIR, DatabaseOption, DataDirOption, size_option

Command = Callable[..., None]
MACHINE = ("data_dir", "threads", "device")
MODEL = ("model", "weights", "kv_bits", *MACHINE)
ENGINE = (*MODEL, "kv_memory", "host_memory", "disk_cache", "encoders")


def _refuse_nan(value: float) -> float:
    if math.isnan(value):
        raise typer.BadParameter("it is not a number")
    return value


def _require_kv_bits(value: int | None) -> int | None:
    if value not in (None, 8, 16):
        raise typer.BadParameter("it must be 8 or 16")
    return value


_OPTIONS: dict[str, Any] = {
    "data_dir": DataDirOption,
    "database": DatabaseOption,
    "replicas": Annotated[
        int | None,
        typer.Option(
            envvar="CHATCORE_REPLICAS",
            min=1,
            max=256,
            help="Run so many engines on Ray Serve.",
            show_default="none; with --ray, one for each node",
        ),
    ],
    "ray": Annotated[
        str | None,
        typer.Option(
            envvar="CHATCORE_RAY",
            metavar="ADDRESS",
            help="Run the replicas on the Ray cluster whose head is at this HOST:PORT.",
        ),
    ],
    "model": Annotated[
        str | None,
        typer.Option(
            envvar="CHATCORE_MODEL",
            help="A Hugging Face name, a folder or a GGUF file. `chatcore models` lists some.",
            show_default="the best that this machine runs at reading speed",
        ),
    ],
    "weights": Annotated[
        Weights | None,
        typer.Option(
            envvar="CHATCORE_WEIGHTS",
            help="The weights' format. int4 takes a quarter of the memory of bfloat16, and is fastest.",
            show_default="bfloat16, or chosen with the model",
        ),
    ],
    "kv_bits": Annotated[
        int | None,
        typer.Option(
            envvar="CHATCORE_KV_BITS",
            callback=_require_kv_bits,
            help="8 or 16 bits for each number of the KV cache.",
            show_default="8 beside int8 and int4 weights",
        ),
    ],
    "threads": Annotated[
        int | None,
        typer.Option(
            envvar="CHATCORE_THREADS", min=1, max=1024, help="By default one for each allowed core."
        ),
    ],
    "device": Annotated[
        Device,
        typer.Option(envvar="CHATCORE_DEVICE", help="auto takes an NVIDIA GPU where one works."),
    ],
    "kv_memory": Annotated[
        int | None, size_option("CHATCORE_KV_MEMORY", "The KV pool's limit, such as 512MB.")
    ],
    "host_memory": Annotated[
        int | None,
        size_option("CHATCORE_HOST_MEMORY", "The limit of the KV in host memory; 0 turns it off."),
    ],
    "disk_cache": Annotated[
        int | None,
        size_option("CHATCORE_DISK_CACHE", "The limit of the KV on disk; 0 turns it off."),
    ],
    "encoders": Annotated[
        bool,
        typer.Option(
            envvar="CHATCORE_ENCODERS",
            help="Search and check by meaning, with three small models, or by words alone.",
        ),
    ],
    "idle_seconds": Annotated[
        float,
        typer.Option(
            envvar="CHATCORE_IDLE_SECONDS",
            min=0,
            max=1e9,
            callback=_refuse_nan,
            help="How long an unused conversation stays in the pool.",
        ),
    ],
}


def takes_settings(*names: str) -> Callable[[Command], Command]:
    """A command's first parameter gets the `Settings`. Users give these fields of it as options."""
    defaults = Settings(DEFAULT_DATA_DIR)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:  # noqa: ANN401
            command(Settings(**{name: given.pop(name) for name in names}), **given)

        _, *parameters = inspect.signature(command, eval_str=True).parameters.values()
        parameters += [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=getattr(defaults, name),
                annotation=_OPTIONS[name],
            )
            for name in names
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
