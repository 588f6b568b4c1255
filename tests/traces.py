"""Looks for text in every file of a data folder."""

import json
import sqlite3
from contextlib import closing, suppress


def files_holding(data_dir, word):
    found = []
    for path in sorted(data_dir.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError):
            found += [path.relative_to(data_dir).as_posix()] * (word.encode() in path.read_bytes())
    return found


def cached_prompts(data_dir, tokenizer):
    """The text of each block in the KV cache's index, after that of the block before it."""
    (path,) = data_dir.glob("kv-cache/index-*.db")
    with closing(sqlite3.connect(path)) as index:
        rows = index.execute(
            "SELECT coalesce(above.tokens, '[]'), block.tokens FROM blocks block"
            " LEFT JOIN blocks above ON above.digest = block.parent"
        ).fetchall()
    return "\n".join(
        tokenizer.decode(json.loads(first) + json.loads(second)) for first, second in rows
    )
