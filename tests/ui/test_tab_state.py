import gc
import tracemalloc

import httpx

from rooms import answered
from serving import serving


def test_the_server_keeps_nothing_of_what_tabs_were_sent(open_chats):
    chats, chat_id = open_chats(), "a" * 32
    answered(chats, chat_id, "Hello")
    with serving(chats) as url, httpx.Client(base_url=url, timeout=60) as client:
        events = client.get("/config").json()["dependencies"]
        (command,) = [each["id"] for each in events if each["targets"][0][1] == "submit"]

        def bytes_held_after_opening_in(tabs):
            for tab in tabs:
                details = {"action": "open", "chat_id": chat_id}
                event = {"data": [], "event_data": details, "fn_index": command}
                client.post("/gradio_api/queue/join", json=event | {"session_hash": tab})
                assert "Hello" in client.get(f"/gradio_api/queue/data?session_hash={tab}").text
            gc.collect()
            snapshot = tracemalloc.take_snapshot()
            snapshot = snapshot.filter_traces([tracemalloc.Filter(True, "*/gradio/blocks.py")])
            return sum(trace.size for trace in snapshot.traces)

        tracemalloc.start()
        try:
            before = bytes_held_after_opening_in("aa")
            assert bytes_held_after_opening_in("aaaaabcdef") - before < 20_000
        finally:
            tracemalloc.stop()
