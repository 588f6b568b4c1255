"""GGUF files, against the models that they were made of."""

import struct

import pytest
import torch
from gguf import GGMLQuantizationType as Type

import families
import tiny
from chatcore.errors import ModelError
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.loading.hardware import choose_backend, weight_bytes
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.start import load_decoder
from chatcore.llm.template import Message
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model import files
from chatcore.model.config import read_config
from chatcore.model.gguf import header, names
from chatcore.model.specs import MatrixSpec, specs_in
from chatcore.settings import Settings
from chatcore_kernels.batch import Segment
from chatcore_kernels.formats import GGUF
from chatcore_kernels.state import lay_out_state
from formats import poisoned_pool
from gguf_files import convert

TOKENS = torch.randint(tiny.VOCABULARY, (60,), generator=torch.Generator().manual_seed(0))
# A GGUF file cannot state all that a config can.
AS_IN_GGUF = {
    "gemma3_text": {"num_hidden_layers": 7, "layer_types": None, "query_pre_attn_scalar": 16},
    "smollm3": {"no_rope_layer_interval": 4},
    "lfm2": {"block_auto_adjust_ff_dim": False, "conv_bias": False},
    "phi3": {"original_max_position_embeddings": 32},
}
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}


def logits_of(path, **options):
    settings = Settings(path.parent / "data", str(path), **options)
    config = read_config((model := ModelFiles(settings)).folder)
    backend = choose_backend(settings, config)
    decoder, _ = load_decoder(settings, model, config, backend, Tokenizer(model.folder, 1024))
    state = list(range(2, 2 + lay_out_state(backend, config.shape).num_blocks))
    kv = poisoned_pool(backend, config.shape, 2 + len(state))
    kv[state] = 0
    program = backend.compile(decoder.forward, config.shape, kv)
    return program([Segment(TOKENS.tolist(), 0, [0, 1], len(TOKENS), state, is_long=True)]).clone()


def error_of(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.fixture
def small_file(tmp_path):
    tiny.save_model(tmp_path, **WIDE)
    return convert(tmp_path, tmp_path / "small.gguf", lambda _: Type.Q8_0)


@pytest.mark.parametrize(
    "name",
    [
        *("llama", "llama-biased", "llama-3", "llama-yarn", "mistral", "qwen2", "qwen3"),
        *("smollm3", "granite", "phi3", "gemma3_text", "gemma4_text"),
        *("gemma4_text-keys-as-values", "lfm2", "qwen3_5_text"),
    ],
)
def test_each_family_gives_the_logits_of_its_source(tmp_path, name):
    oracle = families.save(tmp_path, name, shard_size="1GB", **AS_IN_GGUF.get(name, {}))
    with torch.no_grad():
        expected = oracle(TOKENS[None]).logits[0]
    path = convert(tmp_path, tmp_path / "model.gguf")
    assert error_of(logits_of(path, weights="float32"), expected) < 2e-5


def as_q4_k_m(name):
    return Type.Q6_K if name.endswith(("v.weight", "down.weight", "embd.weight")) else Type.Q4_K


@pytest.mark.parametrize(
    ("name", "type_of"),
    [
        ("llama", lambda _: Type.Q4_0),
        ("llama-biased", lambda _: Type.Q8_0),
        ("llama", as_q4_k_m),
        ("llama", lambda name: Type.Q5_K if "gate" in name else Type.Q5_0),
        ("llama", lambda name: Type.Q4_0 if "gate" in name else Type.BF16),
        ("qwen3_5_text", lambda _: Type.Q4_0),
        ("gemma4_text", lambda _: Type.Q8_0),
    ],
)
def test_blocks_on_the_kernels_give_what_their_floats_do(tmp_path, name, type_of):
    sizes = WIDE | {"num_key_value_heads": 2}
    sizes |= {"linear_value_head_dim": 64} if "qwen" in name else {}
    sizes |= {"hidden_size_per_layer_input": 32} if "gemma" in name else {}
    model = families.save(tmp_path, name, **sizes)
    for each in model.parameters():  # Scores of a usual size do not magnify rounding.
        each.data /= 4 if each.dim() == 2 else 1
    model.save_pretrained(tmp_path)
    path = convert(tmp_path, tmp_path / "model.gguf", type_of)
    error = error_of(logits_of(path, kv_bits=16), logits_of(path, weights="float32"))
    assert error < (0.04 if "llama" in name else 0.12)


def test_the_usual_types_keep_their_size_and_their_bits(tmp_path):
    tiny.save_model(tmp_path, tie_word_embeddings=True, **WIDE)
    path = convert(tmp_path, tmp_path / "model.gguf", as_q4_k_m)
    model = ModelFiles(settings := Settings(tmp_path / "data", str(path)))
    config, checkpoint = read_config(model.folder), model.open_checkpoint()
    assert (backend := choose_backend(settings, config)).weights == GGUF
    assert weight_bytes(config, backend) == pytest.approx(path.stat().st_size, rel=0.03)
    content = path.read_bytes()
    for spec in (it for it in specs_in(config.architecture) if isinstance(it, MatrixSpec)):
        for run in checkpoint.matrix(spec).runs:
            assert all(row.numpy().tobytes() in content for row in run.data[::7])


def test_the_file_alone_gives_the_tokenizer_template_stops_and_sampling(tmp_path, load):
    oracle = tiny.save_model(source := tmp_path / "source")
    stated = {"tokenizer.ggml.eos_token_id": 0, "general.sampling.temp": 0.25}
    llm = load(convert(source, tmp_path / "sha256-0123", metadata=stated))
    chat = [Message("user", "Grüße, 12 <|im_end|> 🙂")]
    prompt = llm.tokenizer.encode_chat(chat)
    assert prompt == Tokenizer(source, 1024).encode_chat(chat)
    assert llm.tokenizer.end_tokens == {0, 1}  # The second is only in the template.
    assert llm.recommended_sampling == {"temperature": 0.25}
    (generation := llm.generate(prompt, GenerationOptions(8, ignore_eos=True))).wait()
    assert generation.tokens == tiny.oracle_greedy(oracle, prompt, 8)


def test_the_header_is_read_again_only_when_the_file_changes(small_file, monkeypatch):
    before = logits_of(small_file)
    with monkeypatch.context() as patch:
        patch.delattr(header, "read_metadata")
        assert torch.equal(logits_of(small_file), before)
    convert(small_file.parent, small_file, lambda _: Type.Q4_0)
    assert "Q4_0" in read_config(files.locate(str(small_file))).gguf_types


def test_any_shard_names_the_model_and_a_missing_one_is_named(small_file, tmp_path):
    convert(tmp_path, tmp_path / "cut.gguf", lambda _: Type.Q8_0, split_max_tensors=8)
    first, second, third = sorted(tmp_path.glob("cut-*.gguf"))
    assert torch.equal(logits_of(second), logits_of(small_file))
    third.unlink()
    with pytest.raises(ModelError, match=r"3 shards, but .* lacks cut-00003-of-00003\.gguf"):
        files.locate(str(first))
    with pytest.raises(ModelError, match="one of 3 shards"):
        files.locate(str(first.rename(tmp_path / "renamed.gguf")))


@pytest.mark.parametrize("length", [4, 30, 1000, 7000, -100_000, -40])
def test_a_file_that_is_cut_short(small_file, length):
    small_file.write_bytes(small_file.read_bytes()[:length])
    with pytest.raises(ModelError, match=r"small\.gguf is cut short"):
        files.locate(str(small_file))


@pytest.mark.parametrize(("number", "name"), [(99, "99"), (Type.I8, "I8")])
def test_an_unknown_type(small_file, number, name):
    content, entry = bytearray(small_file.read_bytes()), b"token_embd.weight"
    struct.pack_into("<I", content, content.index(entry) + len(entry) + 20, number)
    small_file.write_bytes(content)
    with pytest.raises(ModelError, match=f"type {name}, which Chatcore does not know"):
        files.locate(str(small_file))


def test_other_files_and_models_are_refused_by_name(small_file, tmp_path):
    for name, cause in (("model.safetensors", "not a GGUF file"), ("no.gguf", "is no file")):
        with pytest.raises(ModelError, match=cause):
            files.locate(str(tmp_path / name))
    small_file.write_bytes(small_file.read_bytes().replace(b"llama", b"mamba"))
    with pytest.raises(ModelError, match="'mamba', is not supported"):
        files.locate(str(small_file))
    convert(tmp_path, small_file, metadata={"llama.expert_count": 8})
    with pytest.raises(ModelError, match="mixture of experts"):
        files.locate(str(small_file))


REPOSITORY = [
    *("README.md", "mmproj-F16.gguf", "M-2B.F16.gguf", "M-2B-BF16.gguf", "m-2b-q4_k_m.gguf"),
    *("M-2B-IQ4_XS.gguf", "M-2B-Q4_0.gguf", "M-2B-Q4_0_4_4.gguf", "M-2B-UD-Q4_K_XL.gguf"),
    *("Q8_0/M-2B-Q8_0-00002-of-00002.gguf", "Q8_0/M-2B-Q8_0-00001-of-00002.gguf"),
]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("o/M-GGUF", ["m-2b-q4_k_m.gguf"]),
        ("hf.co/o/M-GGUF:latest", ["m-2b-q4_k_m.gguf"]),
        ("huggingface.co/o/M:q4_0", ["M-2B-Q4_0.gguf"]),
        ("o/M:F16", ["M-2B.F16.gguf"]),
        ("o/M:Q4_K_XL", ["M-2B-UD-Q4_K_XL.gguf"]),
        ("o/M:M-2B-IQ4_XS.gguf", ["M-2B-IQ4_XS.gguf"]),
        ("o/M:Q8_0", REPOSITORY[:-3:-1]),
        ("o/M:Q4_K", None),
    ],
)
def test_a_hub_name_picks_its_files(name, expected):
    assert (parsed := names.parse_hub_name(name)).is_gguf
    assert names.choose_files(parsed, REPOSITORY) == expected


def test_tags_are_found_anywhere_in_a_name_and_helpers_are_passed_over():
    models = {
        "Q4_K_M": "m-Q4_K_M-imat.gguf",
        "Q4_0": "gemma-E2B_q4_0-it.gguf",
        "Q5_K_M": "m-q5_k_m-imatrix.gguf",
        "Q8_0": "a-long-name-Q8_0.gguf",
    }
    helpers = ["mtp-m-Q8_0.gguf", "imatrix_x.gguf", "m-imatrix.gguf", "m-mmproj-Q8_0.gguf"]
    assert names.by_tag([*helpers, *models.values()]) == {tag: [it] for tag, it in models.items()}
