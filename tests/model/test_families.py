"""Each family's logits against transformers'."""

import pytest
import torch

import tiny
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.start import load_decoder
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model.config import read_config
from chatcore.settings import Settings
from chatcore_kernels.batch import Segment
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import installed_library
from chatcore_kernels.cpu.selection import fastest_instruction_set
from chatcore_kernels.formats import BFLOAT16, FLOAT32, INT8
from chatcore_kernels.reference import TorchBackend
from formats import poisoned_pool

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {"tie_word_embeddings": True},
    "llama-biased": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6},
    "llama-3": {"rope_parameters": LLAMA3_ROPE, "shard_size": "50KB"},
    "mistral": {"sliding_window": None, "head_dim": 16},
    "mistral-window-out-of-reach": {"sliding_window": 1024},
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "qwen3": {"head_dim": 32},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 2},
}


def make_backend(name, dtype):
    library = installed_library()
    if name == "torch":
        return TorchBackend(dtype, torch.device("cpu"))
    return CpuBackend(library, fastest_instruction_set(library, dtype), dtype, 2)


@pytest.mark.parametrize(
    ("backend_name", "dtype", "tolerance"),
    [
        ("native", FLOAT32, 1e-5),
        ("torch", FLOAT32, 1e-5),
        ("native", BFLOAT16, 5e-2),
        ("torch", BFLOAT16, 5e-2),
        ("native", INT8, 1e-1),
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_logits_equal_those_of_transformers(tmp_path, name, dtype, tolerance, backend_name):
    oracle = tiny.save_model(tmp_path, name.partition("-")[0], **MODELS[name])
    tokens = torch.randint(tiny.VOCABULARY, (150,)).tolist()
    with torch.no_grad():
        expected = oracle(torch.tensor([tokens])).logits[0]

    config, backend = read_config(tmp_path), make_backend(backend_name, dtype)
    model = ModelFiles(settings := Settings(tmp_path / "data", str(tmp_path)))
    assert (len(model.fetch_weights()) > 1) == ("shard_size" in MODELS[name])
    tokenizer = Tokenizer(tmp_path, config.window, config.end_tokens)
    decoder, _ = load_decoder(settings, model, config, backend, tokenizer)
    kv = poisoned_pool(backend, config.shape, 8)
    program = backend.compile(decoder.forward, config.shape, kv)
    for start, end in [(0, 1), (1, 45), (45, 46), (46, 149), (149, 150)]:
        count = min(3, end - start)
        logits = program([Segment(tokens[start:end], start, [6, 2, 7, 0, 3], count)])
        assert (logits - expected[end - count : end]).abs().max() < tolerance * expected.abs().max()

    matrices = [parameter for parameter in oracle.parameters() if parameter.dim() == 2]
    assert config.num_weights == sum(matrix.numel() for matrix in matrices)
