"""`chatcore info`."""

from importlib.metadata import version

from chatcore import machine
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_ui.cli.console import warn
from chatcore_ui.cli.settings_options import MACHINE, takes_settings


@takes_settings(*MACHINE)
def info(settings: Settings) -> None:
    """Show the device, back end, instruction set, threads, memory and folders."""
    import torch
    from huggingface_hub.constants import HF_HUB_CACHE

    from chatcore.llm.loading import hardware

    backend = hardware.choose_backend(settings)
    available, total = machine.available_memory(), machine.total_memory()
    facts = {
        "version": version("chatcore"),
        "device": backend.device,
        "back end": backend.name,
        "instruction set": getattr(backend, "instruction_set", "chosen by torch"),
        "threads": hardware.num_threads(settings),
        "memory": f"{format_size(available)} available of {format_size(total)}",
        "data folder": settings.data_dir,
        "model folder": HF_HUB_CACHE,
    }
    if backend.device.type == "cuda":
        free, whole = map(format_size, torch.cuda.mem_get_info())
        del facts["instruction set"], facts["threads"]
        facts["device"] = f"{torch.cuda.get_device_name()}, {free} available of {whole}"
    for name, value in facts.items():
        print(f"{name + ':':17}{value}")
    warn(hardware.slow_backend_warning(backend))
