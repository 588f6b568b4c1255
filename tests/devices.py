"""Hides any GPU and runs Triton's interpreter, unless TEST_ON_GPU is set. Import it before Triton."""

import os
import threading

import pytest
import torch

IS_ON_GPU = bool(os.environ.get("TEST_ON_GPU"))
DEVICE = torch.device("cuda", 0) if IS_ON_GPU else torch.device("cpu")
needs_gpu = pytest.mark.skipif(not IS_ON_GPU, reason="only in `make test-gpu`")
needs_no_gpu = pytest.mark.skipif(IS_ON_GPU, reason="it takes the machine to have no GPU")

if IS_ON_GPU:
    os.environ["TRITON_F32_DEFAULT"] = "ieee"  # Tensor cores would keep 10 bits of a float32.
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def launches(monkeypatch):
    """The name and grid of each launch of a Triton kernel. A graph's replay makes none."""
    return _watch_compiled(monkeypatch) if IS_ON_GPU else _mend_and_watch_interpreter(monkeypatch)


def _watch_compiled(monkeypatch):
    from triton import JITFunction

    run, launches = JITFunction.run, []

    def run_noted(kernel, *args, grid, **options):
        launches.append((kernel.fn.__name__, grid))
        return run(kernel, *args, grid=grid, **options)

    monkeypatch.setattr(JITFunction, "run", run_noted)
    return launches


def _mend_and_watch_interpreter(monkeypatch):
    module = pytest.importorskip("triton.runtime.interpreter")
    builder, language = module.InterpreterBuilder, module.tl
    run, dot, cast = module.InterpretedFunction.run, builder.create_dot, builder.cast_impl
    patch_tensor = module._patch_lang_tensor
    launches, lock = [], threading.Lock()

    def run_alone(kernel, *args, grid, **options):
        with lock:  # Its state is global, and swaps launch from other threads.
            launches.append((kernel.fn.__name__, grid))
            return run(kernel, *args, grid=grid, **options)

    def widened_dot(self, left, right, *rest):
        if left.dtype.scalar == language.bfloat16:  # It would multiply their bits as integers.
            left, right = (self.cast_impl(each, language.float32) for each in (left, right))
        return dot(self, left, right, *rest)

    def rounded_cast(self, source, target):
        if target.scalar == language.bfloat16:  # It would cut off the bits that a GPU rounds.
            rounded = torch.tensor(source.data).bfloat16().float().numpy()
            source = module.TensorHandle(rounded, source.dtype.scalar)
        return cast(self, source, target)

    def patch_with_index(tensor, scope):  # That of Triton 3.6 fails with a recent NumPy.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(module, "_patch_lang_tensor", patch_with_index)
    monkeypatch.setattr(builder, "cast_impl", rounded_cast)
    monkeypatch.setattr(module.InterpretedFunction, "run", run_alone)
    monkeypatch.setattr(builder, "create_dot", widened_dot)
    return launches
