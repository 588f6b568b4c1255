"""What four bits cost a real model, on text that played no part in quantising."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import tiny
from chatcore.llm.loading.hardware import choose_backend
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.start import load_decoder
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import read_config
from chatcore.model.decoder import Decoder
from chatcore.settings import Settings
from chatcore_kernels.batch import Segment
from chatcore_kernels.formats import INT4, INT8
from chatcore_kernels.rounding import quantise
from formats import poisoned_pool


@pytest.mark.slow
def test_calibration_makes_four_bits_more_precise_and_eight_are_nearly_exact(data_dir):
    model = ModelFiles(Settings(data_dir, tiny.REAL_MODEL))
    config, checkpoint = read_config(model.folder), Checkpoint(model.fetch_weights())
    tokenizer = Tokenizer(model.folder, config.window)
    tokens = tokenizer.encode_text(tiny.SAMPLE.read_text())[:384]
    oracle = AutoModelForCausalLM.from_pretrained(model.folder, dtype="float32")
    with torch.no_grad():
        exact = oracle(torch.tensor([tokens])).logits[0].log_softmax(-1)

    def divergence(weights, source=None):
        backend = choose_backend(settings := Settings(data_dir, model.name, weights=weights))
        if source:
            decoder = Decoder(config, checkpoint, backend, source)
        else:
            decoder, _ = load_decoder(settings, model, config, backend, tokenizer)
        kv = poisoned_pool(backend, config.shape, 12)
        program = backend.compile(decoder.forward, config.shape, kv)
        steps = [Segment(tokens[at : at + 64], at, range(12), 64) for at in range(0, 384, 64)]
        ours = torch.cat([program([step]).log_softmax(-1) for step in steps])
        return (exact.exp() * (exact - ours)).sum(-1).mean()

    def without_samples(spec):
        into = INT8 if spec.role == "embeddings" else INT4
        return quantise(spec.read(checkpoint), into, spec.role == "gated")

    assert divergence("int4") < min(0.12, divergence("int4", without_samples) / 2)
    assert divergence("int8") < 0.003
