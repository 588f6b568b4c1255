"""Open WebUI from PyPI with its defaults, in Chromium. Only `make test-clients` runs this."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from huggingface_hub import constants
from playwright.sync_api import expect

import tiny
from chatcore.engine.protocol import Progress
from chatcore.llm.encoders import Encoders
from postgres import free_port
from serving import serving
from waiting import wait_until

MODEL = "ibm-granite/granite-3.3-2b-instruct"
MINUTES = 360_000  # In milliseconds


@contextlib.contextmanager
def open_webui(api, folder):
    port, connection = free_port(), {"OPENAI_API_BASE_URL": api, "OPENAI_API_KEY": "none"}
    embeddings = {"RAG_EMBEDDING_ENGINE": "openai", "RAG_OPENAI_API_BASE_URL": api}
    # These two keep it from calling any other server.
    alone = {"OFFLINE_MODE": "true", "ENABLE_OLLAMA_API": "false", "DATA_DIR": str(folder)}
    command = [
        Path(os.environ["CLIENTS"], "open-webui/bin/open-webui"),
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | connection | embeddings | alone,
            stdout=log,
            stderr=log,
        ) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or is_up(port), 300)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_up(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health").is_success


def record(llm, monkeypatch):
    """Gives each request's prompt as text, with the number of its tokens that were computed."""
    seen, submit = [], llm.engine.submit

    def recorded(request, listen):
        seen.append(entry := [llm.tokenizer.decode(request.prompt), len(request.prompt)])

        def count(event):
            if isinstance(event, Progress):
                entry[1] = len(request.prompt) - sum(event.cached_tokens.values())
            listen(event)

        submit(request, count)

    monkeypatch.setattr(llm.engine, "submit", recorded)
    return seen


@pytest.mark.slow
@pytest.mark.timeout(3000)
@pytest.mark.skipif("TEST_OPEN_WEBUI" not in os.environ, reason="`make test-clients` runs it")
def test_a_chat_its_title_a_tool_and_a_file(open_chats, browser, tmp_path, monkeypatch):
    def say(text):
        tab.locator("#chat-input").fill(text)
        tab.keyboard.press("Enter")
        expect(answers := tab.locator("#response-content-container")).to_have_count(len(said) + 1)
        tab.wait_for_timeout(2000)
        expect(tab.get_by_label("Stop", exact=True)).to_have_count(0, timeout=MINUTES)
        said.append(answers.last.inner_text())
        print(text, "->", said[-1], [count for _, count in seen])
        return said[-1]

    # The user's own packed file spares the test minutes of quantising.
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", f"{constants.HF_HOME}/assets")
    chats = open_chats(MODEL, weights="int4", encoders=True, kv_memory=None)
    seen, said, embedded, embed = record(chats.llm, monkeypatch), [], [], Encoders.embed
    monkeypatch.setattr(
        Encoders, "embed", lambda own, texts: embedded.extend(texts) or embed(own, texts)
    )
    with (
        serving(chats) as url,
        open_webui(f"{url}/v1", tmp_path) as site,
        browser.new_context() as device,
    ):
        device.route(lambda address: not address.startswith(site), lambda route: route.abort())
        form = {"name": "Ada", "email": "ada@example.org", "password": "correct horse"}
        token = httpx.post(f"{site}/api/v1/auths/signup", json=form, timeout=60).json()["token"]
        device.add_init_script(f"localStorage.token = {token!r}")
        (tab := device.new_page()).goto(site)
        tab.get_by_role("button", name=re.compile("Let's Go")).click()
        assert len(say("Name three birds.")) > 15
        expect(tab).to_have_title(re.compile("Bird.* / Open WebUI"), timeout=MINUTES)
        wait_until(lambda: not chats.llm.engine._engine._active)
        before = len(seen)
        say("Which of them is the largest?")
        own = [count for prompt, count in seen[before:] if "<chat_history>" not in prompt]
        assert own and max(own) < 300 and max(count for _, count in seen) > 3000
        assert "get_current_timestamp" in say("Use your tool to get the current timestamp.")

        tab.goto(site)
        said.clear()
        expect(tab.locator("#chat-input")).to_be_visible()
        tab.locator("input[type=file][multiple]").last.set_input_files(tiny.SAMPLE)
        tab.wait_for_timeout(20_000)
        assert re.search(
            "14|fourteen", say("How many beds does the bunkhouse have?"), re.IGNORECASE
        )
        assert any("bunkhouse" in text for text in embedded)
