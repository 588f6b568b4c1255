"""LAN mode over HTTP, without a browser."""

import json
import re
from functools import partial

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from selectolax.lexbor import LexborHTMLParser

from chatcore.accounts.limits import Limits
from chatcore_ui import guard
from chatcore_ui.web.static_files import STATIC
from rooms import answered
from serving import pushed
from waiting import stepping

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}


@pytest.fixture
def room(open_chats, serve_room):
    chats = open_chats(limits=Limits(requests=1, stored_bytes=1000))
    answered(chats, "a" * 32, "From before")
    return chats, *serve_room(chats, guest="<b>Bo</b>")


def test_signed_out_only_the_sign_in_page_and_health_answer(room):
    _, url, ada, _ = room
    assert 'type="password"' in httpx.get(url, follow_redirects=True).text
    assert httpx.get(f"{url}/health").status_code == 200
    paths = (
        "v1/models v1/chat/completions metrics config theme.css engine engine/state account room batch page/events library "
        f"page/export {STATIC}/main.js gradio_api/queue/join gradio_api/queue/data gradio_api/upload "
        "gradio_api/file=x gradio_api/info login health/x join/x/y sign-in/..%2Fconfig unknown"
    )
    wrong = [{}, {"Cookie": "chatcore_sign_in=x"}, {"Authorization": "Bearer x"}]
    with httpx.Client(base_url=url) as client:
        statuses = {
            client.request(method, path, headers=headers).status_code
            for path in paths.split()
            for method in ("GET", "POST")
            for headers in wrong
        }
    assert statuses == {401}
    cookies = dict(ada.cookies)
    assert "From before" in pushed(ada)["sidebar"]
    assert ada.post("/sign-out", headers={"Origin": "http://other.example"}).status_code == 403
    ada.post("/sign-out")
    assert httpx.get(f"{url}/config", cookies=cookies).status_code == 401


def test_wrong_guesses_end_in_429(room, monkeypatch):
    monkeypatch.setattr("chatcore.accounts.guesses.MAX_FROM_ADDRESS", 2)
    tries = [
        httpx.post(
            f"{room[1]}/sign-in",
            data={"name": "Ada", "password": "x"},
            headers={"X-Forwarded-For": f"10.0.0.{n}"},
        )
        for n in range(3)
    ]
    assert [each.status_code for each in tries] == [400, 400, 429]
    assert int(tries[2].headers["Retry-After"]) > 0 and "Too many wrong passwords" in tries[2].text


def test_a_key_opens_the_api_as_its_user_and_nothing_else(room):
    chats, url, ada, bo = room
    key = re.search(r"cc-[\w-]+", bo.post("/account/keys", data={"label": "x"}).text)[0]
    headers = {"Authorization": f"Bearer {key}"}
    ada.post("/v1/chat/completions", json=HELLO).raise_for_status()
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        usages = [client.chat.completions.create(model="x", **HELLO).usage for _ in range(2)]
        assert [each.prompt_tokens_details.cached_tokens for each in usages] == [
            0,
            usages[0].prompt_tokens - 1,
        ]
        with (
            stepping(chats.llm.engine),
            client.chat.completions.create(model="x", stream=True, **HELLO),
        ):
            with pytest.raises(openai.RateLimitError, match="limit is 1") as caught:
                client.chat.completions.create(model="x", **HELLO)
            assert caught.value.response.headers["Retry-After"] == "5"
    assert httpx.get(f"{url}/account", headers=headers).status_code == 401
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", headers=headers).text)
    figures = {sample.name: sample.value for family in families for sample in family.samples}
    state = bo.get("/engine/state").json()
    assert (
        figures["chatcore_reused_tokens_total"]
        == state["reused_tokens"]
        >= usages[0].prompt_tokens - 1
    )
    assert "From before" not in json.dumps(state)


def test_files_and_the_admins_pages_are_their_owners(room):
    _, _, ada, bo = room
    ada.post(
        f"/page/chats/{'a' * 32}/documents?name=é.html", content=b"<p>Words"
    ).raise_for_status()
    document_id = re.search(r'open-document" data-id="(\w+)', pushed(ada)["sidebar"])[1]
    for path, key in (
        ("/page/documents/{}", document_id),
        ("/page/chats/{}/export?form=md", "a" * 32),
    ):
        theirs, unknown = bo.get(path.format(key)), bo.get(path.format("f" * 32))
        assert (theirs.status_code, theirs.text) == (404, unknown.text)
    ada.put(f"/page/documents/{document_id}/shared", json={"is_shared": True})
    file = bo.get(f"/page/documents/{document_id}")
    assert (file.content, file.headers["Content-Disposition"]) == (
        b"<p>Words",
        "attachment; filename*=UTF-8''%C3%A9.html",
    )
    for response in (
        bo.get("/room"),
        bo.post("/room/invitation"),
        bo.post("/room/reset", data={"name": "Ada"}),
        bo.post("/room/remove", data={"name": "<b>Bo</b>"}),
    ):
        assert response.status_code == 404
    assert (
        "&lt;b&gt;Bo" in ada.get("/room").text
        and "<b>Bo" not in bo.get("/account").text + pushed(bo)["sidebar"]
    )
    ada.post("/room/remove", data={"name": "<b>Bo</b>"})
    assert bo.get("/account").status_code == 401


def test_uploads_and_bodies_have_limits(room, monkeypatch):
    _, _, ada, _ = room
    path = f"/page/chats/{'a' * 32}/documents?name=a.txt"
    assert "that each user may" in ada.post(path, content=b"x" * 1001).text
    monkeypatch.setattr(guard, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 10)
    for each in (path, "/v1/chat/completions", "/page/collections"):
        assert ada.post(each, content=iter([b"x" * 11])).status_code == 413


def test_a_browser_is_refused_with_a_page_and_a_program_with_json(room, monkeypatch):
    _, url, ada, bo = room
    browser = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
    monkeypatch.setattr(guard, "MAX_FILE_BYTES", 10)
    for send, status in (
        (partial(bo.get, "/room"), 404),
        (partial(bo.post, "/room/invitation"), 404),
        (partial(ada.post, "/room/remove", data={"name": "Nobody"}), 404),
        (partial(ada.get, f"/batch/{'f' * 32}/results?form=csv"), 404),
        (partial(ada.post, "/batch", files={"file": ("rows.csv", "text\nHeron\n")}), 413),
        (partial(httpx.get, f"{url}/account"), 401),
    ):
        page, plain = send(headers=browser), send()
        assert (page.status_code, plain.status_code) == (status, status)
        alert = LexborHTMLParser(page.text).css_first("[role=alert]")
        assert alert.text() == plain.json()["error"]["message"]
    no_key = httpx.get(f"{url}/v1/models", headers=browser)
    assert no_key.headers["WWW-Authenticate"] == "Bearer"
    assert no_key.json()["error"]["code"] == "invalid_api_key"


def test_anothers_chat_is_pushed_like_one_that_does_not_exist(room):
    _, _, ada, bo = room
    assert pushed(bo, chat="a" * 32) == pushed(bo, chat="f" * 32)
    assert pushed(bo, chat="a" * 32)["gone"]
    assert "From before" in pushed(ada, chat="a" * 32)["history"][0]


def test_signing_out_ends_a_tabs_stream_and_a_page_links_to_the_way_in(room):
    _, url, ada, _ = room
    with ada.stream("GET", "/page/events") as stream:
        next(lines := stream.iter_lines())
        ada.post("/sign-out")
        assert "signed_out" in "".join(lines)
    page = LexborHTMLParser(httpx.get(f"{url}/account", headers={"Accept": "text/html"}).text)
    assert page.css_first("a[href=sign-in]").text() == "Sign in"
