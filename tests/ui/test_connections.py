import contextlib
import socket

import httpx

from chatcore.accounts.limits import Limits
from chatcore_ui import gate
from chatcore_ui.web import uploads
from rooms import with_admin
from serving import serving
from waiting import wait_until


def test_one_users_open_streams_are_capped_until_one_closes(open_chats, monkeypatch):
    monkeypatch.setattr(gate, "_CONNECTIONS_FOR_TABS", 1)
    chats = open_chats(limits=Limits(requests=1))
    accounts = with_admin(chats)
    with (
        serving(chats, accounts) as url,
        httpx.Client(base_url=url, timeout=60) as greedy,
        httpx.Client(base_url=url, timeout=60) as other,
        contextlib.ExitStack() as streams,
    ):
        for name, client in (("Bo", greedy), ("Cy", other)):
            client.post(f"/join/{accounts.invitation()}", data={"name": name})
        path = "/page/events"
        for _ in range(2):
            assert streams.enter_context(greedy.stream("GET", path)).status_code == 200

        with greedy.stream("GET", path) as refused:
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
            assert b"2 connections open" in refused.read()
        assert other.get("/library").status_code == 200
        streams.close()
        wait_until(lambda: greedy.get("/library").status_code == 200)


def test_a_stalled_upload_holds_up_no_other_and_is_given_up(open_chats, monkeypatch):
    chats, path = open_chats(), f"/page/chats/{'a' * 32}/documents"
    with (
        serving(chats) as url,
        socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as stalled,
    ):
        head = f"POST {path}?name=a.txt HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        stalled.sendall(f"{head}Hal".encode())
        wait_until(lambda: uploads._receiving["local"]._value == 15)
        notes = [
            httpx.post(f"{url}{path}?name={name}", content="Heron", timeout=60).json()
            for name in ("b.txt", "c.txt")
        ]
        assert notes == [None, "c.txt is in your library already, as b.txt."]
        assert [each.name for each in chats.view("a" * 32).documents.values()] == ["b.txt"]
        monkeypatch.setattr(uploads, "_STALL_SECONDS", 0.01)
        stalled.sendall(b"f")
        assert stalled.recv(1000).startswith(b"HTTP/1.1 400")
