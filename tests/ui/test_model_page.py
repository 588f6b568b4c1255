"""The picker, in real Chromium."""

import threading

import httpx
from playwright.sync_api import expect

import families
from chatcore.errors import ModelError
from chatcore.model import files
from serving import serving
from tabs import ask, press, wait_for_chat


def pick(tab, name):
    tab.get_by_label("Its name on Hugging Face").fill(str(name))
    press(tab, "Use it")


def test_a_model_is_picked_cancelled_refused_and_used(
    open_chats, new_device, tmp_path, monkeypatch
):
    families.save(other := tmp_path / "<b>other", "qwen3")
    chats, tab, fetch = open_chats(), new_device().new_page(), files.fetch_weights

    broken = threading.Event()

    def download_until_broken(_name, _folder, on_progress):
        while not broken.wait(0.05):
            on_progress("Downloading a quarter", 0.25)
        raise ModelError("The connection broke.")

    with serving(chats, weights="float32", kv_memory=20_000_000) as url:
        tab.goto(url)
        wait_for_chat(tab)
        ask(tab, "Before")
        expect(tab.locator(".receipt")).to_contain_text(
            first := chats.llm.model_name.split("/")[-1]
        )
        tab.get_by_role("link", name=first).click()
        expect(tab.get_by_text("HuggingFaceTB/SmolLM2-1.7B-Instruct")).to_be_visible()

        monkeypatch.setattr(files, "fetch_weights", download_until_broken)
        pick(tab, other)
        expect(tab.get_by_role("status")).to_have_text("Downloading a quarter")
        expect(tab.get_by_role("progressbar")).to_have_attribute("value", "0.25")
        press(tab, "Cancel")
        expect(tab.locator("form", has_text="In use")).to_contain_text(first)

        pick(tab, other)
        expect(tab.get_by_role("status")).to_have_text("Downloading a quarter")
        broken.set()
        expect(tab.get_by_role("alert")).to_contain_text("The connection broke.")
        monkeypatch.setattr(files, "fetch_weights", fetch)

        pick(tab, tmp_path / "missing.gguf")
        expect(tab.get_by_role("alert")).to_contain_text("There is no file")
        pick(tab, other)
        expect(tab.locator("form", has_text="In use")).to_contain_text("<b>other")
        tab.get_by_role("link", name="Back to the chat").click()
        expect(tab.get_by_role("link", name="<b>other")).to_be_visible()
        ask(tab, "After")
        expect(tab.locator(".receipt")).to_contain_text([first, "<b>other"])
        assert httpx.get(f"{url}/v1/models").json()["data"][0]["id"] == str(other)
        assert httpx.get(f"{url}/health").is_success and httpx.get(f"{url}/metrics").is_success


def test_in_a_room_only_the_admin_changes_the_model(open_chats, serve_room):
    _, ada, bo = serve_room(open_chats())
    refusal = bo.get("/room").status_code
    tries = bo.get("/models"), bo.post("/models", data={"name": "."}), bo.post("/models/cancel")
    assert [each.status_code for each in tries] == [refusal] * 3 and refusal >= 400
    assert ada.post("/models/cancel").status_code == 303
