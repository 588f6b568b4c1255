import shutil
import threading

import httpx
import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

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
        ({"model_type": "mistral", "architectures": None, "sliding_window": 64}, "sliding window"),
        (
            {
                "model_type": "qwen2",
                "architectures": None,
                "use_sliding_window": True,
                "sliding_window": 8,
                "max_window_layers": 1,
            },
            "sliding window",
        ),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 1e4}}, "yarn"),
        ({"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 2.0}}, "linear"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"intermediate_size": 101}, "gate_proj.weight has the shape"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 10**5, "intermediate_size": 10**6}, "too big for this machine"),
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


def test_names_that_cannot_be_found(monkeypatch):
    with pytest.raises(ModelError, match="neither a folder nor a hub name"):
        files.locate("/no/such/folder")
    response = httpx.Response(404, request=httpx.Request("GET", "http://localhost"))
    for error, cause in [
        (RepositoryNotFoundError("404", response=response), "no public model"),
        (RemoteEntryNotFoundError("404", response=response), "has no config.json"),
        (OSError("no route to host"), "could not be downloaded: no route to host"),
    ]:

        def fail(*_, error=error, **__):
            raise error

        monkeypatch.setattr(files.hub, "hf_hub_download", fail)
        with pytest.raises(ModelError, match=cause):
            files.locate("owner/missing")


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


def test_weights_are_downloaded_on_the_thread_that_gets_ctrl_c(tmp_path, monkeypatch):
    def interrupt(name, file_name, revision):
        assert (file_name, revision) == ("model.safetensors", tmp_path.name)
        assert threading.current_thread() is caller
        raise KeyboardInterrupt

    caller = threading.current_thread()
    monkeypatch.setattr(files.hub, "hf_hub_download", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.fetch_weights("owner/model", tmp_path)
