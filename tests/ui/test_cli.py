import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import tiny
from chatcore.engine.cache.disk import DiskCache
from chatcore_kernels.cpu.library import installed_library
from chatcore_kernels.formats import BFLOAT16
from pdfs import write_pdf
from rooms import PASSWORD, answered, guest, with_admin
from serving import server_process, stalled_request
from waiting import wait_until


@pytest.mark.parametrize("command", [[], ["serve"], ["ask"]])
def test_help_does_not_import_torch(command):
    script = (
        "import sys; sys.modules['torch'] = None; from chatcore_ui.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *command, "--help"], capture_output=True, text=True
    )
    assert (result.returncode, "Usage" in result.stdout) == (0, True)


def test_a_start_imports_none_of_transformers_layers_and_leaves_them_whole(tiny_model, data_dir):
    code = (
        "import sys, pathlib; from chatcore.settings import Settings\n"
        "from chatcore_ui.cli.startup import running\n"
        "with running(Settings(pathlib.Path(sys.argv[1]), sys.argv[2]), 1): pass\n"
        "print([each for each in ('sympy', 'transformers.modeling_utils') if each in sys.modules])\n"
        "from transformers.activations import ACT2FN; print('silu' in ACT2FN)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, data_dir, tiny_model[0]])
    assert output.split() == [b"[]", b"True"]


def test_gradio_is_imported_without_touching_its_type_stubs():
    script = (
        "import sys; from chatcore_ui.cli.gradio_import import import_gradio;"
        "sys.addaudithook(lambda event, args: event == 'open' and print(args[0])); import_gradio()"
    )
    opened = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert any("textbox" in path for path in opened)
    assert [path for path in opened if path.endswith(".pyi")] == []


@pytest.mark.parametrize("command", ["", "serve", "users", "users list", "users remove"])
def test_help_shows_no_value_after_a_flag(chatcore, command):
    code, out, _ = chatcore(*command.split(), "--help")
    assert (code, "Show this message" in out, "bool" in out) == (0, True, False)


def test_info_reads_the_environment(chatcore, monkeypatch, tmp_path):
    monkeypatch.setenv("CHATCORE_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("CHATCORE_THREADS", "3")
    code, out, _ = chatcore("info")
    facts = dict(re.findall(r"(.+?): +(.+)", out))
    assert (code, facts["back end"], facts["threads"], facts["data folder"]) == (
        0,
        "native",
        "3",
        str(tmp_path),
    )
    assert facts["instruction set"] in installed_library().instruction_sets(BFLOAT16)


def test_bench_gives_each_figure_and_stores_nothing(chatcore, tiny_model, data_dir):
    code, out, _ = chatcore(
        "bench", "--model", tiny_model[0], "--data-dir", data_dir, "--weights", "int8"
    )
    assert (code, len(re.findall(r"\d (?:tokens/)?s\b", out)), out.count("of the limit")) == (
        0,
        5,
        3,
    )
    assert "GB/s" in out and not data_dir.exists()


def test_ask_prints_json_in_order(chatcore, tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", ["The code word is heron.\nThe meeting is in Lisbon."])
    (tmp_path / "questions.txt").write_text("\r\nWhat is the code word?\r\n\r\n", "utf-16")
    arguments = ["-q", "Where is the meeting?", "--questions", tmp_path / "questions.txt"]
    code, out, _ = chatcore(
        "ask", pdf, *arguments, "--json", "--max-tokens", 20, "--model", tiny.REAL_MODEL
    )
    first, second = map(json.loads, out.splitlines())
    assert (code, first["question"], second["question"]) == (
        0,
        "Where is the meeting?",
        "What is the code word?",
    )
    assert "Lisbon" in first["answer"]
    assert "heron" in second["answer"]
    assert second["supported"]
    assert second["sources"][0] == {
        "file": "a.pdf",
        "place": "page 1",
        "page": 1,
        "start": 0,
        "end": 23,
        "text": "The code word is heron.",
        "cited_at": [len(second["answer"].rstrip())],
    }


def test_text_prints_what_the_model_sees_without_loading_one(chatcore, tmp_path):
    (path := tmp_path / "page.txt").write_text("<html><h1>Ferry</h1><script>x</script>At 7")
    assert chatcore("text", path) == (0, "# Ferry\n\nAt 7\n", "")


def test_a_pipe_gets_every_character_on_a_legacy_code_page(tmp_path):
    (tmp_path / "a.txt").write_text("Паром ⛴ 渡轮", "utf-8")
    out, refusal = (
        subprocess.run(
            [Path(sys.executable).with_name("chatcore"), "text", tmp_path / name],
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
            encoding="utf-8",
        )
        for name in ("a.txt", "渡轮.txt")
    )
    assert out.stdout == "Паром ⛴ 渡轮\n" and "渡轮.txt" in refusal.stderr


def test_ask_takes_several_files_and_long_ones(chatcore, tiny_model, tmp_path):
    (path := tmp_path / "a.txt").write_text("The heron is grey.")
    questions = ["-q", "How many beds?", "-q", "Summarise it", "--max-tokens", 3]
    code, out, _ = chatcore(
        "ask", path, tiny.SAMPLE, *questions, "--json", "--model", tiny_model[0]
    )
    beds, summary = map(json.loads, out.splitlines())
    assert (code, [part["file"] for part in beds["given"]]) == (0, ["sample.md"])
    assert (summary["given"][0]["file"], summary["given"][-1]["end"]) == (
        "a.txt",
        len(tiny.SAMPLE.read_text().strip()),
    )


def test_ask_prints_text_with_receipts_apart(chatcore, tiny_model, tmp_path):
    (tmp_path / "a.txt").write_text("Words.")
    code, out, err = chatcore(
        "ask", tmp_path / "a.txt", "-q", "Why?", "--max-tokens", 5, "--model", tiny_model[0]
    )
    assert (code, out[:11]) == (0, "Q: Why?\nA: ")
    assert "tokens reused" in err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["ask", "[b]gone.pdf", "-q", "Why?"], "[b]gone.pdf cannot be read"),
        (["ask", tiny.SAMPLE], "no question"),
        (["ask", tiny.SAMPLE, "-q", " "], "empty"),
        (["ask", tiny.SAMPLE, "-q", "Why?", "--model", "./gone"], "neither a folder"),
        (["serve", "--kv-memory", "lots"], "not a size"),
        (["serve", "--host", "0.0.0.0"], "Add --lan"),
        (["serve", "--lan", "--no-sign-in"], "always has sign-in"),
        (["serve", "--tls-cert", tiny.SAMPLE], "PEM"),
        (["cache", "--clear", "--data-dir", "gone"], "There is no data folder"),
        (["serve", "--weights", "int3"], "float32"),
        (["serve", "--port", "0", "--data-dir", tiny.SAMPLE], "data folder"),
    ],
)
def test_bad_input_names_its_cause(chatcore, args, cause):
    code, out, err = chatcore(*args)
    assert code != 0
    assert (out, cause in err) == ("", True)


def test_users_makes_no_database_in_a_wrong_folder(chatcore, tmp_path):
    code, _, err = chatcore("users", "list", "--data-dir", tmp_path)
    assert (code, "chatcore.db: No such" in err, list(tmp_path.iterdir())) == (1, True, [])


def test_a_port_in_use(chatcore):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = chatcore("serve", "--port", taken.getsockname()[1])
    assert (code, "already in use" in err) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_prompt_outlives_the_server(tiny_model, data_dir, chatcore, stop):
    def cached_tokens(url):
        body = {"messages": [{"role": "user", "content": "word " * 100}], "max_tokens": 2}
        usage = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    environment = {"CHATCORE_MODEL": str(tiny_model[0]), "CHATCORE_DATA_DIR": str(data_dir)}
    idle = ["--idle-seconds", "0.1"] if stop == signal.SIGKILL else []
    with server_process(*idle, **environment) as (server, url):
        assert httpx.get(f"{url}/health", timeout=60).status_code == 200
        assert cached_tokens(url) == 0
        if idle:
            wait_until(lambda: DiskCache(data_dir / "kv-cache").usage().num_blocks == 17)
        server.send_signal(stop)
        assert "Traceback" not in server.stderr.read()
    assert [path for path in (data_dir, *data_dir.rglob("*")) if path.stat().st_mode & 0o077] == []
    assert "blocks: 17" in chatcore("cache", "--data-dir", data_dir)[1]
    with server_process(**environment) as (_, url):
        assert cached_tokens(url) == 518
        assert chatcore("cache", "--clear", "--data-dir", data_dir)[0] == 0
        assert not list(data_dir.rglob("*.kv"))
        assert cached_tokens(url) == 518


@pytest.mark.slow
def test_a_second_ctrl_c_is_quiet_too(tiny_model, data_dir):
    with (
        server_process("--model", tiny_model[0], "--data-dir", data_dir) as (server, url),
        stalled_request(url),
    ):
        server.send_signal(signal.SIGINT)
        next(line for line in server.stderr if "stopping" in line)
        server.send_signal(signal.SIGINT)
        assert server.stderr.read().strip() == ""


def test_ask_and_a_server_share_a_folder_and_its_cache(
    chatcore, open_chats, tiny_model, data_dir, tmp_path
):
    server = open_chats()
    (path := tmp_path / "a.txt").write_text("word " * 100)
    options = [
        "--json",
        "--max-tokens",
        9,
        "--weights",
        "float32",
        "--model",
        tiny_model[0],
        "--data-dir",
        data_dir,
    ]
    first, second = (json.loads(chatcore("ask", path, "-q", "Why?", *options)[1]) for _ in range(2))
    assert first["answer"] == second["answer"]
    assert (list(first["reused_from"]), second["computed_tokens"]) == (["pool"], 1)
    assert second["reused_from"]["disk"] > 600
    (listed,) = server.search("").documents
    (reading,) = server.library.prefill([listed.id]).parts.values()
    reading.wait()
    assert reading.receipt.computed_tokens == 1


def test_users_are_listed_reset_and_removed(chatcore, open_chats, data_dir, monkeypatch):
    monkeypatch.setenv("CHATCORE_DATA_DIR", str(data_dir.parent))
    chats = open_chats()
    accounts, bo = with_admin(chats), guest(chats, "Bo")
    answered(bo, bo.create(), "Why is that so?")
    chats.app.close()
    assert re.findall(r"(?m)^(\w+) +(\w+)", chatcore("users", "--data-dir", data_dir)[1]) == [
        ("Ada", "admin"),
        ("Bo", "guest"),
    ]
    assert "no account named “Al”" in chatcore("users", "reset", "Al", "--data-dir", data_dir)[2]
    password = chatcore("users", "--data-dir", data_dir, "reset", "bo")[1].split()[-1]
    assert accounts.check_password("Bo", password, "here").id == bo.owner_id
    assert (
        "cannot be removed"
        in chatcore("users", "remove", "Ada", "--yes", "--data-dir", data_dir)[2]
    )
    assert list(data_dir.rglob("*.kv"))
    assert chatcore("users", "remove", "Bo", "--yes", "--data-dir", data_dir)[0] == 0
    assert (len(accounts.all()), list(data_dir.rglob("*.kv"))) == (1, [])


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
@pytest.mark.slow
def test_lan_prints_its_links_and_serves_tls(tiny_model, data_dir, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    options = ["--lan", "--host", "127.0.0.1", "--tls-cert", certificate, "--tls-key", key]
    with server_process(*options, "--model", tiny_model[0], "--data-dir", data_dir) as (
        server,
        url,
    ):
        printed = ""
        while printed.count("█") < 100:
            printed += next(server.stderr)
        assert f"{url}/join/" in printed
        link = re.search(rf"{url}/set-up/\S+", printed)
        with httpx.Client(
            verify=ssl.create_default_context(cafile=certificate), timeout=60
        ) as client:
            made = client.post(link[0], data={"name": "Ada", "password": PASSWORD})
            assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(
                made.headers["Set-Cookie"].split("; ")
            )
            assert "<svg" in client.get(f"{url}/room").text
            assert (
                client.post(link[0], data={"name": "Eve", "password": PASSWORD}).status_code == 404
            )
