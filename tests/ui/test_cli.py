import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import tiny
from chatcore_kernels.cpu.library import installed_library
from chatcore_ui.cli.main import main
from pdfs import write_pdf

APP = Path(__file__).parents[2] / "app.py"


@pytest.fixture
def chatcore(capsys):
    def run(*args):
        with pytest.raises(SystemExit) as caught:
            main([str(arg) for arg in args])
        return caught.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", [[], ["serve"], ["ask"]])
def test_help_does_not_import_torch(command):
    script = (
        "import sys; sys.modules['torch'] = None; from chatcore_ui.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *command, "--help"], capture_output=True, text=True
    )
    assert (result.returncode, "Usage" in result.stdout) == (0, True)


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
    assert facts["instruction set"] == installed_library().instruction_sets()[0]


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
        (["serve", "--weights", "int3"], "float32"),
        (["serve", "--port", "0", "--data-dir", tiny.SAMPLE], "data folder"),
    ],
)
def test_bad_input_names_its_cause(chatcore, args, cause):
    code, out, err = chatcore(*args)
    assert code != 0
    assert (out, cause in err) == ("", True)


def test_a_port_in_use(chatcore):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = chatcore("serve", "--port", taken.getsockname()[1])
    assert (code, "already in use" in err) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_app_py_serves_on_loopback_and_stops_cleanly(tiny_model, tmp_path, stop):
    environment = os.environ | {
        "CHATCORE_MODEL": str(tiny_model[0]),
        "CHATCORE_DATA_DIR": str(tmp_path),
    }
    command = [sys.executable, APP, "--port", "0", "--no-browser", "--kv-memory", "2MB"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(
                found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line))
            )
            assert httpx.get(f"{url}/health").status_code == 200
        finally:
            server.send_signal(stop)
        assert "Traceback" not in server.stderr.read()
    assert not list(tmp_path.glob("uploads*"))
