"""Replicas on a real Ray, with a tiny model."""

import contextlib
import ipaddress
import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tiny
from chatcore.cluster.routing import rank
from postgres import free_port
from serving import server_process, serving
from waiting import wait_until

FLOAT32 = ["--weights", "float32", "--threads", 1, "--kv-memory", "60MB"]
LONG = {"prompt": "Once", "max_tokens": 3000, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tiny.save_model(folder := tmp_path_factory.mktemp("model"), max_position_embeddings=4096)
    return folder


def each_replica(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [
        it.value
        for family in families
        for it in family.samples
        if it.name == f"chatcore_replica_{name}"
    ]


def ask_eight(client):
    texts = [f"{word} " * 300 for word in ("heron", "ferry")]
    ids = [
        client.post("/v1/files", files={"file": (f"{it[:5]}.txt", it)}).json()["id"] for it in texts
    ]

    def ask(number):
        content = [
            {"type": "file", "file": {"file_id": ids[number % 2]}},
            {"type": "text", "text": f"Why {number}?"},
        ]
        body = {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": 12,
            "temperature": 0,
        }
        return client.post("/v1/chat/completions", json=body).raise_for_status().json()

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(ask, range(8)))
    usages = [each["usage"] for each in replies]
    computed = sum(
        it["prompt_tokens"] - it["prompt_tokens_details"]["cached_tokens"] for it in usages
    )
    return ids, [each["choices"][0]["message"]["content"] for each in replies], computed


def replicas_of(server):
    found = []
    for each in psutil.Process(server.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "ServeReplica" in (title := " ".join(each.cmdline())):
                found.append((title, each))
    return [process for _, process in sorted(found, key=lambda pair: pair[0])]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_two_replicas_answer_as_one_engine_outlive_a_kill_and_leave_nothing(
    model, open_chats, tmp_path
):
    with (
        serving(open_chats(model, kv_memory=60_000_000)) as url,
        httpx.Client(base_url=url, timeout=120) as alone,
    ):
        _, answers, computed = ask_eight(alone)
        story = alone.post("/v1/completions", json=LONG).json()["choices"][0]["text"]
    options = [
        "--model",
        model,
        "--data-dir",
        tmp_path / "cluster",
        "--replicas",
        2,
        "--idle-seconds",
        0,
        *FLOAT32,
    ]
    with (
        server_process(*options) as (server, url),
        httpx.Client(base_url=url, timeout=120) as client,
    ):
        ids, own_answers, own_computed = ask_eight(client)
        assert own_answers == answers and own_computed < 1.1 * computed
        processes = psutil.Process(server.pid).children(recursive=True)
        listening = [
            it.laddr.ip
            for each in processes
            for it in each.net_connections()
            if it.status == "LISTEN"
        ]
        assert listening and all(
            ipaddress.ip_address(it.removeprefix("::ffff:")).is_loopback for it in listening
        )
        wait_until(lambda: len(list((tmp_path / "cluster/kv-cache").glob("*.kv"))) > 110)

        pieces, busy = [], rank("user:local", [0, 1])[0]
        with client.stream("POST", "/v1/completions", json=LONG | {"stream": True}) as stream:
            for line in filter(None, stream.iter_lines()):
                pieces += [json.loads(line[6:])["choices"][0]["text"]] if "{" in line else []
                if len(pieces) == 3:
                    replicas_of(server)[busy].kill()
                    pieces.append("")
        assert "".join(pieces) == story
        assert 500 < each_replica(client, "written_tokens_total")[1 - busy] < 3000 + 8 * 12
        client.delete(f"/v1/files/{ids[0]}").raise_for_status()
        wait_until(lambda: each_replica(client, "up") == [1, 1], 180)
        names = {each["name"] for each in client.get("/engine/state").json()["entries"]}
        assert "ferry.txt" in names and not names & {"heron.txt", "Someone's document"}

        processes = psutil.Process(server.pid).children(recursive=True)
        server.send_signal(signal.SIGINT)
        told = server.stderr.read()
        assert "is down" in told and "is back" in told and "Traceback" not in told
        server.wait()
        wait_until(
            lambda: not [it for it in processes if it.is_running() and it.status() != "zombie"], 20
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--ray", "127.0.0.1:PORT"], "Cannot join a Ray cluster"),
        (["--replicas", "2", "--kv-memory", "HALF"], "too little memory"),
    ],
)
def test_a_wrong_address_and_too_little_memory_are_named(model, tmp_path, options, cause):
    given = [
        it.replace("PORT", str(free_port())).replace(
            "HALF", str(psutil.virtual_memory().total // 2)
        )
        for it in options
    ]
    command = [
        Path(sys.executable).with_name("chatcore"),
        "serve",
        "--port",
        "0",
        "--model",
        model,
        "--data-dir",
        tmp_path,
    ]
    done = subprocess.run([*command, *given], capture_output=True, text=True, timeout=200)
    assert (
        done.returncode == 1
        and cause in " ".join(done.stderr.split())
        and "Traceback" not in done.stderr
    )


def test_without_the_flags_ray_is_not_imported(model, tmp_path):
    program = f"import sys, chatcore, chatcore_ui.server; chatcore.Chatcore({str(model)!r}, data_dir={str(tmp_path)!r}).close(); print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.fixture
def nodes(monkeypatch):
    """Gives, for each of two network namespaces that are joined only to each other, a command's start."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)
    names = [f"cc{uuid.uuid4().hex[:8]}" for _ in range(2)]
    if (
        os.geteuid()
        or subprocess.run(
            ["sh", "-c", f"ip netns add {names[0]} && ip netns add {names[1]}"]
        ).returncode
    ):
        pytest.skip("Network namespaces need root and iproute2")
    try:
        subprocess.run(
            [
                "ip",
                "-n",
                names[0],
                "link",
                "add",
                "wire",
                "type",
                "veth",
                "peer",
                "wire",
                "netns",
                names[1],
            ],
            check=True,
        )
        for number, name in enumerate(names, 1):
            for words in (
                f"addr add 10.86.0.{number}/24 dev wire",
                "link set wire up",
                "link set lo up",
                "route add default dev wire",
            ):
                subprocess.run(["ip", "-n", name, *words.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_cluster_of_two_nodes_runs_a_replica_on_each(model, nodes, tmp_path):
    def get(*words):
        return subprocess.check_output(
            [*nodes[0], "curl", "--silent", "--fail", "--noproxy", "*", *words], text=True
        )

    with tempfile.TemporaryDirectory() as folder:
        ray = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--num-cpus=1",
            "--object-store-memory=80000000",
            "--disable-usage-stats",
        ]
        roles = (
            ["--head", "--include-dashboard=false", f"--temp-dir={folder}"],
            ["--address=10.86.0.1:6379"],
        )
        for number, (node, role) in enumerate(zip(nodes, roles, strict=True), 1):
            subprocess.run(
                [*node, *ray, *role, f"--node-ip-address=10.86.0.{number}"],
                check=True,
                stdout=subprocess.DEVNULL,
            )
        options = ["--model", model, "--data-dir", tmp_path, "--ray", "10.86.0.1:6379", *FLOAT32]
        with server_process(*options, inside=nodes[0]) as (server, url):
            body = json.dumps(LONG | {"prompt": ["a", "b", "c", "d"], "max_tokens": 200})
            assert (
                json.loads(get(f"{url}/v1/completions", "--data", body))["usage"][
                    "completion_tokens"
                ]
                == 800
            )
            assert [row[-1] for row in json.loads(get(f"{url}/engine/state"))["replicas"]] == [
                400,
                400,
            ]
            server.terminate()
            assert server.wait(100) == 0
