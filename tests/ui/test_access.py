import httpx
import pytest

from chatcore.errors import ChatcoreError
from chatcore_ui.access import Access, parse_hosts, parse_origins
from rooms import PASSWORD, with_admin
from serving import serving

SITE = "https://app.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization, x-stainless-os",
}


def test_origins_and_hosts_are_taken_as_people_type_them():
    assert parse_origins(["HTTPS://App.example:443/chat/", "http://localhost:3000"]) == {
        SITE,
        "http://localhost:3000",
    }
    assert parse_hosts(["Box.lan:7860", "http://host.docker.internal/"]) == {
        "box.lan",
        "host.docker.internal",
    }
    with pytest.raises(ChatcoreError, match="such as http"):
        parse_origins(["app.example"])


def test_only_a_named_site_may_call_only_the_api_and_only_with_a_key(open_chats):
    access = Access(True, parse_hosts(["box.lan"]), parse_origins([SITE]))
    chats = open_chats()
    with serving(chats, with_admin(chats), access) as url, httpx.Client(base_url=url) as ada:
        ada.post("/sign-in", data={"name": "ada", "password": PASSWORD})
        allowed = ada.options("/v1/chat/completions", headers=PREFLIGHT | {"Origin": SITE})
        assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, SITE)
        assert "authorization" in allowed.headers["Access-Control-Allow-Headers"]
        keyless = ada.get("/v1/models", headers={"Origin": SITE})
        assert (keyless.status_code, keyless.headers["Access-Control-Allow-Origin"]) == (401, SITE)
        for path, headers, status in (
            ("/v1/models", {"Origin": "https://other.example"}, 403),
            ("/page/export", {"Origin": SITE}, 403),
            ("/health", {"Host": "other.lan"}, 403),
            ("/health", {"Host": "box.lan:7860"}, 200),
        ):
            assert ada.get(path, headers=headers).status_code == status
