"""Each family's logits against transformers'."""

from itertools import pairwise

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import families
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
from chatcore_kernels.state import lay_out_state
from families import MODELS
from formats import poisoned_pool
from runs import Run, text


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
    oracle = families.save(tmp_path, name)
    if dtype != FLOAT32 and name.startswith(("gemma4", "qwen3_5")):
        tolerance *= 3  # Unscaled scores, and norms of short random heads, magnify any rounding.
    tokens = torch.randint(tiny.VOCABULARY, (250,)).tolist()
    with torch.no_grad():
        expected = oracle(torch.tensor([tokens])).logits[0]

    config, backend = read_config(tmp_path), make_backend(backend_name, dtype)
    model = ModelFiles(settings := Settings(tmp_path / "data", str(tmp_path)))
    assert (len(model.fetch_weights()) > 1) == ("shard_size" in MODELS[name])
    tokenizer = Tokenizer(tmp_path, config.window, config.end_tokens)
    decoder, _ = load_decoder(settings, model, config, backend, tokenizer)
    state = list(range(8, 8 + lay_out_state(backend, config.shape).num_blocks))[::-1]
    kv = poisoned_pool(backend, config.shape, 8 + len(state))
    kv[state] = 0
    program = backend.compile(decoder.forward, config.shape, kv)
    for start, end in pairwise([0, 1, 45, 46, 149, 150, 152, 249, 250]):
        count, table = min(3, end - start), [6, 2, 7, 0, 3, 5, 1, 4]
        # The draft is refused, and so must leave no trace.
        draft = [7, 7] if end < 250 else []
        given, num_logits = tokens[start:end] + draft, count + len(draft)
        segment = Segment(given, start, table, num_logits, state, len(draft), is_long=True)
        logits = program([segment])[:count]
        assert (logits - expected[end - count : end]).abs().max() < tolerance * expected.abs().max()

    matrices = [parameter for parameter in oracle.parameters() if parameter.dim() == 2]
    twice = 32 * 72 if "keys-as-values" in name else 0
    assert config.num_weights - twice == sum(matrix.numel() for matrix in matrices)


VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}


@pytest.mark.parametrize(
    ("wrapper", "name", "vision"),
    [
        ("gemma3", "gemma3_text", VISION | {"image_size": 32}),
        ("gemma4", "gemma4_text", VISION | {"num_key_value_heads": 2, "head_dim": 8}),
        ("lfm2_vl", "lfm2", VISION),
        ("mistral3", "mistral", VISION | {"head_dim": 8}),
        ("qwen3_5", "qwen3_5_text", {"hidden_size": 16, "depth": 1, "num_heads": 2}),
    ],
)
def test_the_text_model_beside_a_vision_tower(tmp_path, load, wrapper, name, vision):
    text_config = families.save(tmp_path / "text", name, pad_token_id=0).config.to_dict()
    config = AutoConfig.for_model(wrapper, text_config=text_config, vision_config=vision)
    oracle = tiny.randomise(AutoModelForImageTextToText.from_config(config))
    oracle.save_pretrained(tmp_path / "whole")
    tiny.save_byte_tokenizer(tmp_path / "whole")
    run = Run(load(tmp_path / "whole").engine, prompt := text(0, 70), 10).wait()
    with torch.no_grad():
        logits = oracle(torch.tensor([prompt + run.tokens[:-1]])).logits
    assert logits[0, 69:].argmax(1).tolist() == run.tokens
