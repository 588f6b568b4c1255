import contextlib

import httpx

from chatcore.chat.limits import Limits
from chatcore_ui import gate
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
        event = {"data": ["", ""], "fn_index": 1, "session_hash": "tab"}
        greedy.post("/gradio_api/queue/join", json=event).raise_for_status()
        path = "/gradio_api/queue/data?session_hash=tab"
        assert "close_stream" in greedy.get(path).text
        for _ in range(2):  # With no event left, nothing ever ends these.
            assert streams.enter_context(greedy.stream("GET", path)).status_code == 200

        with greedy.stream("GET", path) as refused:
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
            assert b"2 connections open" in refused.read()
        assert other.get("/page/lists").status_code == 200
        streams.close()
        wait_until(lambda: greedy.get("/page/lists").status_code == 200)
