"""The choice of device, the self-test and its fallback, the pool's size, and a lack of memory."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import tiny
from chatcore import machine
from chatcore.engine.profiling import bytes_left_for_pool
from chatcore.errors import ModelError
from chatcore.llm.loading import gpu, hardware
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import read_config
from chatcore.model.decoder import Decoder
from chatcore.model.layers import Attention
from chatcore.settings import Settings
from chatcore_kernels.batch import flatten
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.formats import FLOAT16, FLOAT32
from chatcore_kernels.gpu import card
from chatcore_kernels.gpu.graphs import Graphs
from chatcore_kernels.reference import TorchBackend
from chatcore_ui.cli.main import main
from devices import needs_no_gpu
from runs import BLOCK_BYTES, Run, assert_no_leak, swap_out, text
from waiting import stepping

pytestmark = needs_no_gpu

GB = 10**9
CONFIG = SimpleNamespace(
    shape=ModelShape(9, 3, 1, 16, 9, 1e-5, torch.logspace(0, -4, 8)),
    hidden_size=32,
    has_blocks=False,
    architecture=SimpleNamespace(
        is_plain=True, layers=[SimpleNamespace(mixer=Attention(0, query_norm=object()))]
    ),
)


@pytest.fixture
def with_card(monkeypatch):
    """The CPU poses as a card of 10 GB."""
    monkeypatch.setattr(card, "DEVICE", torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (4 * GB, 10 * GB))


def choose(config=CONFIG, **options):
    backend = hardware.choose_backend(Settings(None, **options), config)
    return backend, hardware.slow_backend_warning(backend)


def test_kernels_that_pass_the_self_test_are_used(with_card, launches):
    backend, warning = choose()
    assert (backend.name, backend.dtype, warning) == ("triton", torch.bfloat16, None)
    assert len({name for name, _ in launches}) == 7


def spoil_attention(patch):
    patch.setattr("chatcore_kernels.gpu.step.attend", lambda queries, *_: queries * torch.nan)


def spoil_replay(patch):
    patch.setattr(Graphs, "capture", lambda *_: lambda: None)


def spoil_compiler(patch):
    def fail(*_):
        raise RuntimeError("at 3:4: its source") from OSError("No C compiler.\nMore")

    patch.setattr("chatcore_kernels.gpu.step.add_and_normalise", fail)


def remove_triton(patch):
    for name in [name for name in sys.modules if name.endswith(("gpu.backend", "gpu.blocks"))]:
        patch.delitem(sys.modules, name)
    patch.delattr("chatcore_kernels.gpu.blocks", raising=False)
    patch.setitem(sys.modules, "triton", None)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (spoil_attention, "logits differ"),
        (spoil_replay, "logits differ"),
        (spoil_compiler, ": No C compiler. It uses torch"),
        (remove_triton, "triton"),
    ],
)
def test_a_fault_is_named_and_torch_takes_over(with_card, launches, monkeypatch, spoil, cause):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    spoil(monkeypatch)
    backend, warning = choose()
    assert emptied
    assert (backend.name, backend.dtype) == ("torch", torch.float16)
    assert "WITHOUT its GPU kernels" in warning
    assert cause in warning


def test_what_the_kernels_do_not_take(with_card, launches, tiny_model):
    assert "attention heads" in choose(read_config(tiny_model[0]))[1]
    assert "float32" in choose(weights="float32")[1]
    assert choose(weights="int8")[0].name == "triton"
    assert choose(weights="int8", device="cpu")[0].name == "native"


def test_a_self_test_that_breaks_the_device_is_fatal(with_card, launches, monkeypatch):
    spoil_compiler(monkeypatch)
    monkeypatch.setattr(gpu, "_device_fault", iter([None, "illegal address"]).__next__)
    with pytest.raises(ModelError, match=r"No C compiler\. Use --device cpu"):
        choose()


@pytest.mark.parametrize("is_present", [False, True], ids=["absent", "broken"])
def test_without_a_working_gpu(monkeypatch, caplog, is_present):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_present)
    monkeypatch.setattr(card, "DEVICE", torch.device("meta"))
    assert choose()[0].name == "native"
    assert ("uses the CPU" in caplog.text) == is_present
    with pytest.raises(ModelError, match="--device cuda needs"):
        choose(device="cuda")


@pytest.mark.parametrize("command", ["info", "bench"])
def test_the_commands_take_the_device(command, tiny_model, capsys):
    model = ["--model", str(tiny_model[0])] if command == "bench" else []
    with pytest.raises(SystemExit, match="1"):
        main([command, "--device", "cuda", *model])
    assert "--device cuda needs" in capsys.readouterr().err


def test_starting_needs_no_triton():
    script = "import sys; sys.modules['triton'] = None; import chatcore.llm.llm"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_graph_is_warmed_up_and_captured_on_one_side_stream(monkeypatch):
    log = []
    side = SimpleNamespace(wait_stream=lambda other: log.append(f"wait for {other}"))

    @contextmanager
    def scope(name, stream):
        assert stream is side
        log.append(name)
        yield
        log.append(f"end {name}")

    fakes = {
        "Stream": lambda _: side,
        "current_stream": lambda: "default",
        "graph_pool_handle": object,
        "CUDAGraph": lambda: SimpleNamespace(replay=lambda: log.append("replay")),
        "stream": lambda stream: scope("side", stream),
        "graph": lambda graph, pool, stream, capture_error_mode: scope("capture", stream),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    Graphs(torch.device("cuda")).capture(lambda: log.append("work"))()
    expected = "wait for default, side, work, capture, work, end capture, end side, replay"
    assert ", ".join(log) == expected


def test_the_pool_takes_what_the_largest_step_leaves(with_card, tiny_model):
    folder, backend = tiny_model[0], TorchBackend(FLOAT32, torch.device("cpu"))
    decoder = Decoder(read_config(folder), Checkpoint([folder / "model.safetensors"]), backend)
    steps, compile_ = [], backend.compile
    backend.compile = lambda *args: (
        lambda step: steps.append(flatten(step)) or compile_(*args)(step)
    )
    assert 4 * GB < bytes_left_for_pool(decoder) < 4.001 * GB
    assert [(len(step.tokens), len(step.sampled_rows)) for step in steps] == [(512, 64)]

    def size(left, kv_memory=None):
        return gpu.size_pool(Settings(None, kv_memory=kv_memory), int(left), 10**6)

    assert (size(4 * GB), size(0.6 * GB), size(4 * GB, 3_800_000_000)) == (3000, 200, 3800)
    with pytest.raises(ModelError, match=r"needs 4 GB, but the model leaves 3.8 GB.*--kv-memory"):
        size(4 * GB, 4 * GB)
    with pytest.raises(ModelError, match="smaller model"):
        size(0.1 * GB)


def test_torch_on_a_card_is_profiled_swaps_and_answers(with_card, load, tiny_model, monkeypatch):
    folder, oracle = tiny_model
    backend = choose(weights="float32")[0]
    backend.is_gpu = True
    monkeypatch.setattr(gpu, "choose_backend", lambda *_: backend)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (201_000_000, 10 * GB))
    engine = load(folder, kv_memory=None).engine
    assert (
        engine._engine.runner.pool.num_blocks == (1_000_000 + 17 * BLOCK_BYTES) // 2 // BLOCK_BYTES
    )
    Run(engine, text(0, 300), 0).wait()
    swap_out(engine)
    engine._engine.runner.pool.kv.fill_(torch.nan)
    run = Run(engine, text(0, 300), 20).wait()
    assert (run.tokens, run.tiers) == (tiny.oracle_greedy(oracle, text(0, 300), 20), {"host": 299})


def cuda_error(code, text):
    error = torch.AcceleratorError(f"CUDA error: {text}\nAdvice on debugging")
    error.error_code = code
    return error


@pytest.mark.parametrize(
    "lack", [torch.OutOfMemoryError, partial(cuda_error, 2, "out of memory")], ids=["torch", "CUDA"]
)
def test_a_lack_of_memory_preempts_and_only_then_refuses(load, tiny_model, lack):
    folder, oracle = tiny_model
    engine = load(folder).engine
    program, room, sizes = engine._engine.runner._program, 2, []

    def run_out(segments):
        logits = program(segments)
        sizes.append(len(segments))
        if len(segments) > room:
            raise lack()
        return logits

    def run_five():
        sizes.clear()
        with stepping(engine):
            runs = [Run(engine, text(user, 3), 40) for user in range(5)]
        return [run.wait() for run in runs]

    engine._engine.runner._program = run_out
    expected = [tiny.oracle_greedy(oracle, text(user, 3), 40) for user in range(5)]
    assert [run.tokens for run in run_five()] == expected
    assert max(sizes) > 2
    room = 0
    assert all("GPU ran out of memory" in run.finished.error for run in run_five())
    room = 5
    assert [run.tokens for run in run_five()] == expected
    assert max(sizes) == 5
    assert_no_leak(engine)


def test_a_model_that_does_not_fit_is_refused(load, tiny_model, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("chatcore.engine.start.Runner", run_out)
    with pytest.raises(ModelError, match="Memory ran out"):
        load(tiny_model[0])


def test_a_cuda_error_while_loading_is_a_message(with_card, load, tiny_model, monkeypatch):
    def fail(*_):
        raise cuda_error(2, "out of memory")

    backend = choose(weights="float32")[0]
    backend.is_gpu, backend.compile = True, fail
    monkeypatch.setattr(gpu, "choose_backend", lambda *_: backend)
    with pytest.raises(ModelError, match=r"loading: CUDA error: out of memory\. Close other"):
        load(tiny_model[0])


def test_a_profiling_step_that_overflows_still_measures(with_card, tiny_model):
    folder, backend = tiny_model[0], TorchBackend(FLOAT16, torch.device("cpu"))
    backend.is_gpu = True
    decoder = Decoder(read_config(folder), Checkpoint([folder / "model.safetensors"]), backend)
    backend.compile = lambda *_: lambda _: torch.full((64, 9), torch.nan)
    assert bytes_left_for_pool(decoder) > 4 * GB


def test_an_integrated_gpu_is_sized_as_the_machine(with_card, load, tiny_model, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: GB)
    monkeypatch.setattr(machine, "total_memory", lambda: GB // 10)
    properties = SimpleNamespace(is_integrated=1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    on_card = TorchBackend(FLOAT32, torch.device("cuda"))
    expected = GB // 40 // BLOCK_BYTES
    assert hardware.size_pool(Settings(None), read_config(tiny_model[0]), on_card) == expected

    backend = choose(weights="float32")[0]
    backend.is_gpu = True
    monkeypatch.setattr(gpu, "choose_backend", lambda *_: backend)
    monkeypatch.setattr(gpu, "is_integrated", lambda _: True)
    assert load(tiny_model[0], kv_memory=None).engine._engine.runner.pool.num_blocks == expected
