"""Runs the real application on a loopback port."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from chatcore.settings import Settings
from chatcore_ui.access import Access
from chatcore_ui.listener import Listener
from chatcore_ui.server import build_site
from waiting import wait_until


@contextlib.contextmanager
def serving(chats, accounts=None, access=None, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = build_site(
            chats.app,
            Settings(chats.app.store.folder, **settings),
            accounts,
            access or Access(loopback_only=not accounts),
            url=url,
        )
        with contextlib.closing(Listener(listener)) as server:
            server._server.config.timeout_graceful_shutdown = 0.3
            server.open(app)
            wait_until(lambda: server._server.started)
            yield url


@contextlib.contextmanager
def server_process(*args, inside=(), **environment):
    """`python app.py`, and its address."""
    command = [sys.executable, Path(__file__).parents[1] / "app.py", "--port", "0", "--no-browser"]
    command += map(str, args)
    with subprocess.Popen(
        [*inside, *command], env=os.environ | environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield (
                process,
                next(
                    found[0]
                    for line in process.stderr
                    if (found := re.search(r"https?://127\S+", line))
                ),
            )
        finally:
            process.kill()


@contextlib.contextmanager
def stalled_request(url):
    """One whose body never comes."""
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as stalled:
        stalled.sendall(
            b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        httpx.get(f"{url}/health", timeout=60)  # By now the other is being served.
        yield


def pushed(client, **shown):
    """What a tab is sent first."""
    with client.stream("GET", "/page/events", params=shown) as stream:
        return json.loads(next(stream.raise_for_status().iter_lines()).removeprefix("data: "))
