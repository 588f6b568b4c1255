"""A PostgreSQL server of the tests' own, on a free port."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder):
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        found = shutil.which("pg_ctl") or (debians and debians[-1])
        assert found, "Install PostgreSQL's server."
        self._command, self._folder, self.port = found, folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        self.control(
            "init", "-o", "--username=test --auth=trust --encoding=UTF8 --locale=C --no-sync"
        )

    def control(self, *words):
        options = {"user": self._user, "cwd": self._folder, "stdout": subprocess.DEVNULL}
        subprocess.run([self._command, "-D", f"{self._folder}/data", *words], check=True, **options)

    def start(self):
        self.control("start", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k {self._folder}")

    def new_url(self):
        base, name = f"postgresql://test:secret@127.0.0.1:{self.port}", f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"


@contextlib.contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(folder)).start()
        try:
            yield server
        finally:
            server.control("stop", "-m", "immediate")
