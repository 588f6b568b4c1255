"""Downloads, against a small hub of the tests' own."""

import hashlib
import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import tqdm

import tiny
from chatcore.errors import ModelError
from chatcore.model import files
from gguf_files import convert

COMMIT = "c" * 40
WEIGHTS = random.Random(0).randbytes(100_000)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers = self.server.refusal or (200, {})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else status)
        usual = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(self.server.stated).hexdigest()}
        length = 0 if self.server.refusal else len(self.server.stated) - start
        for name, value in (usual | headers | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()
        return start

    def do_GET(self):
        if self.path.startswith("/api/models/"):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(self.server.info).encode())
            return
        start = self.do_HEAD()
        self.server.starts += [start] if "/resolve/" in self.path else []
        self.wfile.write(self.server.content[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.refusal, server.starts, server.content = None, [], WEIGHTS
        server.stated = WEIGHTS
        server.folder = tmp_path / "models--owner--model" / "snapshots" / COMMIT
        server.folder.mkdir(parents=True)
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 10_000)
        monkeypatch.setattr(file_download.time, "sleep", lambda _: None)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_stops_at_ctrl_c_and_goes_on_from_there(hub, monkeypatch):
    chunks = []

    def count(_bar, size):
        chunks.append(size)
        assert threading.current_thread() is caller
        if len(chunks) == 5:
            raise KeyboardInterrupt

    caller = threading.current_thread()
    monkeypatch.setattr(tqdm, "update", count)
    with pytest.raises(KeyboardInterrupt):
        files.fetch_weights("owner/model", hub.folder)
    assert not files.has_weights(hub.folder)
    assert files.fetch_weights("owner/model", hub.folder)[0].read_bytes() == WEIGHTS
    assert hub.starts == [0, 40_000]


def test_a_damaged_download_is_not_kept(hub):
    hub.content = WEIGHTS[::-1]
    with pytest.raises(ModelError, match="damaged on its way"):
        files.fetch_weights("owner/model", hub.folder)
    hub.content = WEIGHTS
    assert files.fetch_weights("owner/model", hub.folder)[0].read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("status", "code", "token", "cause"),
    [
        (401, "GatedRepo", None, "is gated.*hf auth login"),
        (403, "GatedRepo", "hf_own", "is gated.*account of your token"),
        (401, "RepoNotFound", None, "spelling. If it is private, run `hf auth login`"),
        (404, "RepoNotFound", "hf_own", "spelling. If it is private, your token cannot read it"),
        (404, "EntryNotFound", None, "has no config.json"),
        (403, "", None, "refused by http://127.0.0.1.*status 403"),
    ],
)
def test_each_refusal_has_its_own_message(hub, monkeypatch, status, code, token, cause):
    hub.refusal = status, {"X-Error-Code": code}
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ModelError, match=cause):
        files.locate("owner/missing")


def test_a_hub_that_cannot_be_reached(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=r"refused. Check the connection to http://127"):
        files.locate("owner/model")


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE forbids"):
        files.locate("owner/model")


def test_progress_is_reported_and_can_cancel(hub):
    shares = []

    def report(stage, share):
        shares.append(share)
        if share >= 0.3:
            raise ModelError(f"Cancelled at {stage}")

    with pytest.raises(
        ModelError, match=r"^Cancelled at Downloading model.safetensors: 30.* of 100"
    ):
        files.fetch_weights("owner/model", hub.folder, report)
    assert shares == [0, 0.1, 0.2, 0.3]
    files.fetch_weights("owner/model", hub.folder)
    assert hub.starts == [0, 30_000]


@pytest.fixture
def gguf_hub(hub, tmp_path_factory):
    tiny.save_model(folder := tmp_path_factory.mktemp("source"))
    hub.stated = hub.content = convert(folder, folder / "m.gguf").read_bytes()
    siblings = [{"rfilename": name} for name in ("m-Q4_0.gguf", "m-Q8_0.gguf")]
    hub.info = {"id": "owner/model", "sha": COMMIT, "siblings": siblings}
    return hub


def test_a_gguf_repository_is_refused_before_any_download(gguf_hub):
    with pytest.raises(ModelError, match=r"has no Q2_K\. Name one .*: Q4_0, Q8_0"):
        files.locate("owner/model:Q2_K")
    for architecture, cause in (("mamba", "'mamba', is not supported"), ("qwen3moe", "experts")):
        gguf_hub.info["gguf"] = {"architecture": architecture}
        with pytest.raises(ModelError, match=cause):
            files.locate("owner/model:Q4_0")
    assert not gguf_hub.starts


def test_a_quantisation_is_fetched_listed_used_offline_and_removed(
    gguf_hub, chatcore, load, monkeypatch
):
    monkeypatch.setattr(
        constants, "HF_ASSETS_CACHE", str(assets := gguf_hub.folder.parents[2] / "a")
    )
    assert chatcore("models", "fetch", "hf.co/owner/model:q4_0")[0] == 0
    (gguf_hub.folder / "README.md").write_text("---\nlicense: mit\n---\n")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    rows = chatcore("models")[1]
    assert re.search(r"\n  owner/model:Q4_0 +[\d.]+ kB +yes +GGUF +\d+ +mit\n", rows)
    assert re.search(
        r"\n\* ibm-granite/granite-3.3-2b-instruct +5.1 GB +no +\w+ +\d+ +apache", rows
    )
    assert load("owner/model:Q4_0").tokenizer.end_tokens == {1}
    assert "Removed" in chatcore("models", "remove", "owner/model:Q4_0")[1]
    assert "owner/model" not in chatcore("models")[1]
    assert not [*gguf_hub.folder.parents[1].glob("blobs/*"), *assets.rglob("*.json")]
    assert "keeps nothing" in chatcore("models", "remove", "owner/model:Q4_0")[2]


def test_removing_never_touches_a_users_own_files(chatcore, load, tmp_path):
    tiny.save_model(folder := tmp_path / "own")
    before = sorted(folder.iterdir())
    load(folder, weights="int8")
    assert "Removed" in chatcore("models", "remove", folder)[1]
    assert chatcore("models", "remove", folder)[0] == chatcore("models", "remove", "../..")[0] == 1
    assert sorted(folder.iterdir()) == before


def test_with_no_tag_only_the_usual_quantisation_is_used_or_removed(gguf_hub, chatcore):
    gguf_hub.info["siblings"].append({"rfilename": "m-Q4_K_M.gguf"})
    files.locate("owner/m-GGUF:Q8_0")
    gguf_hub.stated = gguf_hub.content = gguf_hub.content + bytes(32)
    (path,) = files.weight_paths(files.locate("owner/m-GGUF"))
    assert path.name == "m-Q4_K_M.gguf"
    (path.parents[2] / "blobs" / "0.incomplete").write_bytes(WEIGHTS)
    assert chatcore("models", "remove", "owner/m-GGUF")[0] == 0
    assert [each.name for each in path.parent.iterdir()] == ["m-Q8_0.gguf"]
    assert len(list(path.parents[2].glob("blobs/*"))) == 1
