import httpx

from chatcore_ui.web import actions
from rooms import SHORT
from serving import serving
from waiting import stepping


def test_only_so_many_of_a_users_tabs_follow_an_answer(open_chats, monkeypatch):
    monkeypatch.setattr(actions, "_MAX_FOLLOWING_TABS", 1)
    chats, chat_id = open_chats(), "a" * 32
    with (
        serving(chats) as url,
        httpx.Client(base_url=url, timeout=60) as client,
        stepping(chats.llm.engine),
    ):
        chats.ask(chat_id, "Hello", SHORT)
        events = client.get("/config").json()["dependencies"]
        (command,) = [each["id"] for each in events if each["targets"][0][1] == "submit"]
        details = {"action": "refresh", "chat_id": chat_id}
        for tab in "ab":
            event = {"data": [], "event_data": details, "fn_index": command, "session_hash": tab}
            client.post("/gradio_api/queue/join", json=event)
        with client.stream("GET", "/gradio_api/queue/data?session_hash=b") as stream:
            updates = (line for line in stream.iter_lines() if "generating" in line)
            _echo, refusal = next(updates), next(updates)
            assert "Too many" in refusal
