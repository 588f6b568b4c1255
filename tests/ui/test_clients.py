"""Other people's libraries, each installed outside the project by the Makefile."""

import os
import subprocess
from pathlib import Path

import pytest

import tiny
from serving import serving

PROGRAMS = Path(__file__).parents[1] / "clients"


@pytest.mark.slow
@pytest.mark.skipif("CLIENTS" not in os.environ, reason="`make test-all` installs the clients")
def test_openais_node_library_langchain_llamaindex_and_pydantic_ai(open_chats):
    folder = Path(os.environ["CLIENTS"], "libraries")
    with serving(open_chats(tiny.REAL_MODEL, encoders=True, kv_memory=500_000_000)) as url:
        for command in (
            ["node", PROGRAMS / "node.mjs"],
            [folder / "bin/python", PROGRAMS / "libraries.py"],
        ):
            done = subprocess.run([*command, url], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
