import shutil

import pytest

import tiny
from chatcore import machine
from chatcore.errors import ModelError
from chatcore.model import files


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model[0], tmp_path / "my modèl")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"architectures": ["MiniCPMForCausalLM"]}, "MiniCPM"),
        ({"num_hidden_layers": 1}, "more layers"),
        ({"model_type": "qwen3_moe", "num_experts": 8}, "'qwen3_moe', is a mixture of experts"),
        ({"model_type": "gemma4", "text_config": {"enable_moe_block": True}}, "mixture of experts"),
        (
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "dynamic",
        ),
        ({"partial_rotary_factor": 0.5}, "part of each head"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"intermediate_size": 101}, "gate_proj.weight has the shape"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 10**3, "intermediate_size": 10**8}, "too big for this machine"),
    ],
)
def test_an_unsupported_config_is_refused_with_its_cause(folder, load, changes, cause):
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(ModelError, match=cause):
        load(folder)


@pytest.mark.parametrize(
    ("name", "missing", "damaged"),
    [
        ("config.json", "no config.json", "config.json cannot be read"),
        ("model.safetensors", "lacks model.safetensors", "damaged"),
        ("tokenizer.json", "no tokenizer", "tokenizer cannot be read"),
    ],
)
def test_a_damaged_or_missing_file_is_named(folder, load, name, missing, damaged):
    path = folder / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ModelError, match=damaged):
        load(folder)
    path.unlink()
    with pytest.raises(ModelError, match=missing):
        load(folder)


def test_a_model_without_a_chat_template(folder, load):
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(ModelError, match="no chat template"):
        load(folder)


def test_a_model_must_fit_the_memory_that_is_available(folder, load, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 400_000_000)
    with pytest.raises(ModelError, match="400 MB of memory is available"):
        load(folder)


@pytest.mark.parametrize("size", [0, 1000, 10**15])
def test_an_impossible_pool(folder, load, size):
    with pytest.raises(ModelError, match="--kv-memory"):
        load(folder, kv_memory=size)


def test_a_path_that_is_not_there():
    with pytest.raises(ModelError, match="neither a folder, a file nor a hub name"):
        files.locate("/no/such/folder")


def test_all_small_files_come_from_the_commit_of_the_config(tmp_path, monkeypatch):
    (config := tmp_path / "config.json").touch()
    revisions = []
    monkeypatch.setattr(files.hub, "hf_hub_download", lambda *_: config)
    monkeypatch.setattr(
        files.hub, "snapshot_download", lambda *_, revision, **__: revisions.append(revision)
    )
    assert files.locate("owner/model") == tmp_path and revisions == [tmp_path.name]


def test_a_downloaded_model_needs_no_network(real_llm, monkeypatch):
    monkeypatch.setattr(files.hub, "hf_hub_download", None)
    assert files.fetch_weights(tiny.REAL_MODEL, files.locate(tiny.REAL_MODEL))[0].is_file()
