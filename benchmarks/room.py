"""Eight questions arrive together at a cold document: how often is it computed, in what memory?"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from chatcore.llm.loading.hardware import choose_backend, weight_bytes
from chatcore.model import files
from chatcore.model.config import read_config
from chatcore.settings import SMALL_MODEL, Settings
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import block_bytes

USERS = 8


def ask(url: str, document: str, user: int) -> dict[str, Any]:
    question = f"{user}. What is the text about?"
    messages = [{"role": "system", "content": document}, {"role": "user", "content": question}]
    body = json.dumps({"messages": messages, "max_tokens": 32}).encode()
    with urllib.request.urlopen(f"{url}/v1/chat/completions", body) as response:
        return json.load(response)["usage"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default=SMALL_MODEL)
    args = parser.parse_args()
    document, config = args.document.read_text("utf-8"), read_config(files.locate(args.model))
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            str(Path(__file__).parents[1] / "app.py"),
            "--no-browser",
            "--port=0",
        ]
        command += [f"--model={args.model}", f"--data-dir={folder}", "--idle-seconds=3"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                url = next(word for line in server.stderr for word in line.split() if "://" in word)
                with ThreadPoolExecutor(USERS) as pool:
                    usages = list(pool.map(lambda user: ask(url, document, user), range(USERS)))
                resident = psutil.Process(server.pid).memory_info().rss
                time.sleep(10)
                swapped = psutil.Process(server.pid).memory_info().rss
            finally:
                server.terminate()

    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
    computed = sum(usage["prompt_tokens"] for usage in usages) - sum(cached)
    print(
        f"computed {computed} tokens: {computed / max(cached):.2f} times the document's {max(cached)}"
    )
    kv_tokens = computed + sum(usage["completion_tokens"] for usage in usages)
    backend = choose_backend(Settings(Path(folder)))
    needed = (
        weight_bytes(config, backend)
        + kv_tokens * block_bytes(backend, config.shape) / BLOCK_TOKENS
    )
    for moment, size in (("after the answers", resident), ("after swapping out", swapped)):
        print(
            f"resident {moment}: {size / 1e9:.2f} GB, {(size - needed) / 1e9:.2f} GB over weights and KV"
        )


if __name__ == "__main__":
    main()
