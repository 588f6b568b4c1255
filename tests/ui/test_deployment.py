"""Behind a proxy, and under a supervisor."""

import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse

import tiny
from chatcore_ui.access import Access
from chatcore_ui.forwarded import parse_proxies
from chatcore_ui.listener import Listener
from postgres import free_port
from rooms import PASSWORD, with_admin
from serving import server_process, serving
from tabs import ask, press, wait_for_chat
from waiting import stepping, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
SAID = {
    "X-Forwarded-Host": "chat.example",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Prefix": "/chat/",
}


@pytest.mark.parametrize("is_named", [False, True])
def test_only_a_named_proxy_is_believed(open_chats, monkeypatch, is_named):
    monkeypatch.setattr("chatcore.accounts.guesses.MAX_FROM_ADDRESS", 1)
    access = Access(False, proxies=parse_proxies(["localhost" if is_named else "192.0.2.0/24"]))
    with serving(chats := open_chats(), with_admin(chats), access) as url:

        def sign_in(password, clients):
            form = {"name": "Ada", "password": password}
            return httpx.post(
                f"{url}/sign-in", data=form, headers=SAID | {"X-Forwarded-For": clients}
            )

        entered = sign_in(PASSWORD, "10.0.0.1")
        cookie = entered.headers["Set-Cookie"]
        assert entered.headers["Location"] == ("/chat/" if is_named else "/")
        assert ("Secure" in cookie, "Path=/chat" in cookie) == (is_named, is_named)
        statuses = [
            sign_in("x", clients).status_code
            for clients in ("10.0.0.1", "10.0.0.2", "10.0.0.3, 10.0.0.1")
        ]
        assert statuses == [400, 400 if is_named else 429, 429]


def test_it_is_alive_while_it_loads_and_other_requests_wait():
    with socket.create_server(("127.0.0.1", 0)) as bound, closing(Listener(bound)) as listener:
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        assert [httpx.get(f"{url}/health/{it}").status_code for it in ("live", "ready")] == [
            200,
            503,
        ]
        with pytest.raises(httpx.ReadTimeout):
            httpx.get(f"{url}/health", timeout=0.2)
        listener.open(PlainTextResponse("Here"))
        assert httpx.get(f"{url}/health").text == "Here"


@pytest.mark.slow
def test_sigterm_lets_a_running_answer_finish_and_saves_the_cache(data_dir):
    body = {"prompt": "Once upon a time", "max_tokens": 200, "ignore_eos": True, "stream": True}
    with server_process("--model", tiny.REAL_MODEL, "--data-dir", data_dir, "--threads", 1) as (
        server,
        url,
    ):
        assert httpx.get(f"{url}/health/ready").status_code == 200
        with httpx.stream("POST", f"{url}/v1/completions", json=body, timeout=60) as stream:
            next(lines := stream.iter_lines())
            server.send_signal(signal.SIGTERM)
            wait_until(lambda: httpx.get(f"{url}/health/ready").status_code == 503)
            assert httpx.get(f"{url}/health/live").status_code == 200
            assert "is stopping" in httpx.post(f"{url}/v1/completions", json=body).text
            *_, last, done = filter(None, lines)
        assert (json.loads(last[6:])["choices"][0]["finish_reason"], done) == (
            "length",
            "data: [DONE]",
        )
        assert server.wait(60) == 0 and len(list(data_dir.glob("kv-cache/*.kv"))) >= 6


@contextmanager
def nginx_before(url):
    """It runs the file that we ship, with only its addresses and paths changed."""
    with tempfile.TemporaryDirectory() as folder:
        port, files = free_port(), ["-out", f"{folder}/cert.pem", "-keyout", f"{folder}/key.pem"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=x", *files],
            check=True,
            capture_output=True,
        )
        site = (DEPLOY / "nginx.conf").read_text().replace("443", f"127.0.0.1:{port}")
        site = site.replace("/etc/ssl/chatcore", folder).replace("http://127.0.0.1:7860", url)
        paths = "".join(
            f"{it}_temp_path {folder};"
            for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        Path(folder, "conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
        )
        with subprocess.Popen(
            [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-c", f"{folder}/conf"]
        ) as nginx:
            try:
                wait_until(Path(folder, "pid").exists)
                yield f"https://127.0.0.1:{port}/chat"
            finally:
                nginx.kill()


@pytest.mark.slow
def test_the_whole_site_works_behind_nginx_with_tls_under_a_prefix(open_chats, browser):
    chats, access = (
        open_chats(tiny.REAL_MODEL, kv_memory=200_000_000),
        Access(False, proxies=parse_proxies(["127.0.0.1"])),
    )
    with (
        serving(chats, with_admin(chats), access) as inner,
        nginx_before(inner) as url,
        browser.new_context(ignore_https_errors=True) as device,
    ):
        strays, tab = [], device.new_page()
        device.on(
            "request",
            lambda it: it.url.startswith((url, "data:", "blob:")) or strays.append(it.url),
        )
        device.on("response", lambda it: it.status < 400 or strays.append(it.url))
        tab.goto(url)
        tab.get_by_label("Your name").fill("Ada")
        tab.get_by_label("Password").fill(PASSWORD)
        press(tab, "Sign in")
        assert [(it["secure"], it["path"]) for it in device.cookies()] == [(True, "/chat")]
        wait_for_chat(tab)
        tab.locator("#files").set_input_files(tiny.SAMPLE)
        expect(tab.locator(".document")).to_contain_text("Ready")
        with stepping(chats.llm.engine) as permits:
            ask(tab, "How many beds does the bunkhouse have?")
            while not tab.locator(".is-answering .answer").count():
                permits.release()
                tab.wait_for_timeout(300)
        tab.locator(".source").first.click()
        expect(tab.locator(".pane mark")).to_be_visible()
        for name in ("Library", "Batch", "Engine", "Ada", "Invite people"):
            tab.get_by_role("link", name=name, exact=True).click()
            if name == "Invite people":
                expect(tab.locator("#invitation")).to_have_text(re.compile(f"^{url}/join/"))
            tab.get_by_role("link", name="Back to the chat").click()
            expect(tab.locator(".receipt")).to_be_visible()
        assert strays == []
