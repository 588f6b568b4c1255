"""An upgrade that is killed at any statement is done whole at the next start."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from chatcore.store.store import Store

OLD = Path(__file__).parent / "0.1.0" / "data"
# Each child dies before a later statement, on a copy of its own, until one gets through.
KILLS = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from sqlalchemy import Engine, event
from chatcore.store.store import Store

for last in itertools.count(1, 3):
    folder, count = shutil.copytree(sys.argv[1], Path(sys.argv[2], str(last))), itertools.count(1)
    if not os.fork():
        die = lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(count) == last else None
        event.listen(Engine, "before_cursor_execute", die)
        Store(folder)
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


def dump_after_opening(folder):
    Store(folder).close()
    with closing(sqlite3.connect(folder / "chatcore.db")) as database:
        # Alembic writes a table's constraints in no fixed order.
        lines = sorted(line.strip(", \t") for it in database.iterdump() for line in it.split("\n"))
    files = sorted(path.name for path in folder.glob("[dj]*/**/*"))
    return lines, files


def test_any_kill_leaves_what_an_upgrade_without_one_does(tmp_path):
    expected = dump_after_opening(shutil.copytree(OLD, tmp_path / "whole"))
    subprocess.run([sys.executable, "-c", KILLS, OLD, tmp_path / "killed"], check=True)
    folders = list((tmp_path / "killed").iterdir())
    assert len(folders) > 10
    assert all(dump_after_opening(folder) == expected for folder in folders)
