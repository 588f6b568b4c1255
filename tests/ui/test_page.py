"""The page in real Chromium."""

import json
import re
import signal
import sys
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

import tiny
from chatcore.documents import worker
from chatcore.documents.document import parse_document
from chatcore.errors import PasswordError
from chatcore.llm.llm import GenerationOptions
from chatcore.llm.tags import chat_tag
from chatcore.llm.text_stream import TextStream
from chatcore.qa.answer import Answer
from chatcore.store.store import Store
from chatcore_ui.web import uploads
from pdfs import write_pdf
from rooms import add, answered, guest, open_chat
from runs import swap_out, tier_of
from serving import server_process, serving, stalled_request
from tabs import ask, confirm, press, receipt
from waiting import stepping, wait_until


def test_a_pdf_is_read_at_upload_and_once(open_tab, real_llm, tmp_path):
    tab = open_tab()
    pdf = write_pdf(tmp_path / "guide.pdf", [f"A copy.\n{tiny.SAMPLE.read_text()}", ""])
    with stepping(real_llm.engine) as permits:
        tab.locator("input[type=file]").set_input_files(pdf)
        permits.release()
        expect(tab.locator(".document")).to_contain_text(re.compile(r"Reading: [1-9]\d* of"))
        assert 0 < tab.locator(".document progress").evaluate("bar => bar.position") < 1
    expect(tab.locator(".document")).to_contain_text("Ready")
    expect(tab.locator(".overview")).to_contain_text("No text on page 2")
    expect(tab.locator(".suggestion").first).to_have_text("Summarise this document.")

    ask(tab, "How many beds does the bunkhouse have?")
    first_reused, first_computed = receipt(tab, 0)
    expect(tab.get_by_placeholder("Ask a question")).to_have_value("")
    ask(tab, "How long does the crossing take?")
    second_reused, second_computed = receipt(tab, 1)
    assert 500 < first_reused < second_reused
    assert max(first_computed, second_computed) < 120

    tab.reload()
    expect(tab.locator(".receipt")).to_have_count(2)
    source = tab.locator(".source").first
    expect(source).to_contain_text(re.compile(r"guide\.pdf, page 1.*fourteen", re.DOTALL))
    source.click()
    expect(tab.locator(".pane mark")).to_contain_text("fourteen")
    tab.wait_for_function("document.querySelector('.pane img').naturalWidth > 1000")
    tab.set_viewport_size({"width": 390, "height": 780})
    assert tab.locator(".pane img").bounding_box()["width"] > 700
    tab.locator(".pane .picture").click()
    assert tab.locator(".pane img").bounding_box()["width"] < 390
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.get_by_placeholder("Find in this document").fill("FERRY")
    expect(tab.locator(".mention")).to_have_count(tiny.SAMPLE.read_text().lower().count("ferry"))
    tab.locator(".mention").last.press("Enter")
    expect(tab.locator(".pane mark")).to_have_text(re.compile("^ferry$", re.IGNORECASE))
    tab.get_by_role("button", name="Close").click()
    expect(tab.locator("#pane")).to_be_hidden()
    tab.get_by_role("button", name="New chat", exact=True).click()
    expect(tab.locator(".receipt")).to_have_count(0)
    tab.get_by_role("button", name="Try the sample").click()
    expect(tab.locator(".document")).to_contain_text(re.compile(r"sample\.md.*Ready"))


def test_a_locked_long_file_is_asked_at_once_and_joined_by_another(
    open_tab, open_chats, tmp_path, monkeypatch
):
    def locked(name, data, password, on_progress):
        if name == "locked.txt" and password != "sécret 100%":
            raise PasswordError("It needs a password.")
        return parse_document(name, data)

    monkeypatch.setattr(uploads, "parse_document", locked)
    chats = open_chats()
    with serving(chats) as url:
        tab = open_tab(url)
        (path := tmp_path / "locked.txt").write_text(
            tiny.SAMPLE.read_text() + "\n\nA <b>heron</b>."
        )
        with stepping(chats.llm.engine):
            tab.locator("input[type=file]").set_input_files(path)
            tab.locator("input[type=password]").fill("sécret 100%")
            tab.locator("input[type=password]").press("Enter")
            expect(tab.locator(".document")).to_contain_text(
                re.compile(r"Reading: 0 of \d+ sections")
            )
            ask(tab, "Who won the cup?")
            expect(tab.locator(".scope")).to_contain_text("from excerpts alone")
        expect(tab.locator(".verdict")).to_contain_text("Nothing found in the document")
        expect(tab.locator("input[type=password]")).to_have_count(0)
        expect(tab.locator(".document")).to_contain_text("Ready")

        (path := tmp_path / "second.txt").write_text("Words.")
        tab.locator("input[type=file]").set_input_files(path)
        expect(tab.locator(".document .name")).to_have_text(["locked.txt", "second.txt"])
        tab.locator(".document .name").first.click()
        expect(tab.locator(".pane .text")).to_contain_text("A <b>heron</b>.")
        tab.get_by_placeholder("Find in this document").fill("<b>heron")
        tab.locator(".mention").click()
        expect(tab.locator(".pane mark")).to_be_in_viewport()
        tab.get_by_role("button", name="Take second.txt out").click()
        expect(tab.locator(".document .name")).to_have_text(["locked.txt"])
        tab.get_by_role("button", name="Take locked.txt out").click()
        expect(tab.locator("#header")).to_contain_text("from the model alone")


def test_a_slow_file_shows_its_page_and_can_be_cancelled(
    open_tab, open_chats, tmp_path, monkeypatch
):
    script = (
        "import json, time; steps = open(json.loads(input())['progress'], 'a');"
        "print('OCR, page 2 of 9', file=steps, flush=True); time.sleep(200)"
    )
    chats = open_chats()
    with serving(chats) as url:
        tab = open_tab(url)
        (path := tmp_path / "scan.txt").write_text("Words.")
        with monkeypatch.context() as patch:
            patch.setattr(worker, "_COMMAND", [sys.executable, "-c", script])
            tab.locator("input[type=file]").set_input_files(path)
            expect(tab.locator("#uploads")).to_contain_text("Reading scan.txt: OCR, page 2 of 9")
        press(tab, "Light or dark")
        tab.locator("#uploads").get_by_role("button", name="Cancel").click()
        expect(tab.locator("#uploads")).to_contain_text("scan.txt was cancelled.")
        wait_until(lambda: not uploads._uploads)
        assert not chats.search("").documents
        tab.locator("input[type=file]").set_input_files(path)
        expect(tab.locator(".document .name")).to_have_text("scan.txt")


def test_reading_goes_on_after_a_restart_and_a_pause(open_tab, open_chats):
    chats, chat_id = open_chats(), "a" * 32
    document_id = add(chats, text=tiny.SAMPLE.read_text())
    chats.app.store.chats().change_documents(chat_id, [document_id], [])
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{chat_id}")
        with stepping(chats.llm.engine):
            press(tab, "Read now")
            press(tab, "Pause")
            wait_until(chats.library.prefill_of([document_id])._stopped.is_set)
        press(tab, "Go on")
        expect(tab.locator(".document")).to_contain_text("Ready")


@pytest.mark.slow
def test_two_tabs_stream_together_and_stop_apart(open_tab, real_llm, monkeypatch):
    tabs = [open_tab(), open_tab()]
    scheduler, cancel, cancels = real_llm.engine._engine.scheduler, real_llm.engine.cancel, []
    monkeypatch.setattr(real_llm.engine, "cancel", lambda request: cancels.append(cancel(request)))
    with stepping(real_llm.engine) as permits:
        for tab, topic in zip(tabs, ("lighthouse", "violin"), strict=True):
            ask(tab, f"Write a long story about a {topic}.")
            expect(tab.locator(".question")).to_have_text(re.compile(topic))
        for words in (3, 15):
            permits.release(15)
            for tab in tabs:
                expect(tab.locator(".answer")).to_contain_text(re.compile(rf"(\S+\s+){{{words}}}"))
        wait_until(lambda: permits._value == 0)
        for index, tab in enumerate(tabs):
            assert len(scheduler.running) == 2 - index
            tab.get_by_role("button", name="Stop", exact=True).click()
            wait_until(lambda index=index: len(cancels) > index)
            permits.release()
            expect(tab.locator(".receipt")).to_contain_text("Stopped")


@pytest.mark.slow
def test_an_idle_tab_draws_no_frames(browser, url):
    with browser.new_page() as tab:
        tab.add_init_script(
            "const ask = requestAnimationFrame; window.frames_ = 0;"
            "window.requestAnimationFrame = (draw) => (window.frames_++, ask(draw));"
        )
        tab.goto(url)
        expect(tab.locator("#sidebar :is(h2, .status)").first).to_be_visible()

        def is_still():
            before = tab.evaluate("frames_")
            tab.wait_for_timeout(1000)
            return tab.evaluate("frames_") == before

        wait_until(is_still, 15)


def test_text_stays_text(open_tab, tmp_path, monkeypatch):
    typed = "List<int> <a@example.com> $5 and $10 *x* &amp; {{7}} ${7}\n\n    indented <img src=x>"
    written = "**Bold** List<int> $5 and $10 ![x](http://example.com/x.png) <img src=//example.com>\n\n    a\n\n    b"
    monkeypatch.setattr(
        TextStream, "push", lambda stream, token: setattr(stream, "is_stopped", True) or written
    )
    tab = open_tab()
    (path := tmp_path / "<b>x.txt").write_text("Words.")
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.locator(".document .name")).to_contain_text("x.txt")
    ask(tab, typed)
    expect(tab.locator(".answer strong")).to_have_text("Bold")
    assert tab.locator(".question").inner_text() == typed
    expect(tab.locator(".answer")).to_contain_text("List<int> $5 and $10")
    assert tab.locator(".answer pre code").text_content() == "a\n\nb\n"
    expect(tab.locator("#sidebar .chat").first).to_contain_text(typed.partition("\n")[0])
    assert tab.locator("#messages img, #sidebar img, .document b").count() == 0


def test_bad_input_is_explained_and_nothing_is_lost(open_tab, tmp_path):
    tab = open_tab()
    (path := tmp_path / "broken.pdf").write_bytes(b"%PDF-1.4")
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.get_by_role("alert")).to_contain_text(
        "broken.pdf cannot be read: the PDF is damaged"
    )
    (path := tmp_path / "nothing.txt").touch()
    tab.locator("input[type=file]").set_input_files(path)
    expect(tab.get_by_role("alert")).to_contain_text("it is empty")
    ask(tab, " word" * 9000)
    expect(tab.get_by_role("alert")).to_contain_text("window holds 8192")
    expect(tab.get_by_placeholder("Ask a question")).to_have_value(" word" * 9000)


@pytest.mark.slow
def test_the_sidebar_renames_searches_and_deletes(open_tab, open_chats, data_dir):
    chats = open_chats()
    with serving(chats) as url:
        tab = open_tab(url)
        rows = tab.locator("#sidebar .chat")
        (path := data_dir.parent / "notes.txt").write_text("The code word is heron.")
        tab.locator("input[type=file]").set_input_files(path)
        expect(tab.locator(".document")).to_contain_text("Ready")
        ask(tab, "First question")
        expect(tab.locator(".receipt")).to_have_count(1)
        tab.get_by_role("button", name="New chat", exact=True).click()
        expect(tab.locator(".receipt")).to_have_count(0)
        ask(tab, "Второй")
        expect(tab.locator(".receipt")).to_have_count(1)

        swap_out(engine := chats.llm.engine)
        tags = [chat_tag(each.id) for each in chats.search("").chats]

        def tiers_after_a_key():  # The page passes over keys that closely follow one that it reported.
            tab.get_by_placeholder("Ask a question").press("a")
            return [tier_of(engine, tag) for tag in tags]

        wait_until(lambda: tiers_after_a_key() == ["pool", "host"])
        tab.get_by_role("button", name="First question").click()
        expect(tab.locator(".question")).to_have_text("First question")
        wait_until(lambda: [tier_of(engine, tag) for tag in tags] == ["pool", "pool"])
        ask(tab, "Again")
        expect(tab.locator(".receipt").nth(1)).to_contain_text("from host memory")

        rows.first.get_by_role("button", name="Rename chat").click()
        tab.get_by_role("dialog").get_by_role("textbox").fill("Birds")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("dialog")).to_have_count(0)
        expect(rows.first).to_contain_text("Birds")
        tab.locator("#search").fill("ВТОР")
        expect(rows).to_have_text([re.compile("Второй")])
        tab.locator("#search").fill("")

        tab.get_by_role("button", name="New chat about notes.txt").click()
        expect(rows).to_have_count(3)
        expect(tab.locator(".question")).to_have_count(0)
        press(tab, "Delete document")
        confirm(tab, "Delete")
        expect(tab.locator(".document")).to_have_count(0)
        expect(rows).to_have_count(2)  # The chat that held nothing else is not listed.
        for remaining in (1, 0):
            rows.first.hover()
            press(rows.first, "Delete chat")
            confirm(tab, "Delete")
            expect(rows).to_have_count(remaining)


def test_an_answer_lands_in_its_own_chat_once_whatever_the_tab_does(open_tab, real_llm):
    tab = open_tab()
    with stepping(real_llm.engine) as permits:
        ask(tab, "Name three fruits.")
        permits.release(4)
        expect(tab.locator(".answer")).to_be_visible()
        address = tab.url
        tab.reload()
        expect(tab.get_by_role("button", name="Stop", exact=True)).to_be_enabled()
        tab.get_by_role("button", name="New chat", exact=True).click()
        expect(tab.locator(".question")).to_have_count(0)
        permits.release(3)
        tab.wait_for_timeout(500)
        expect(tab.locator(".answer")).to_have_count(0)
        tab.close()
    wait_until(lambda: not real_llm.engine._engine.scheduler.running)
    tab = open_tab(address)
    expect(tab.locator(".receipt")).to_have_text([re.compile(r"^\d+ tokens reused")])


@pytest.mark.slow
def test_a_killed_server_keeps_the_question_and_marks_the_answer(open_tab, data_dir):
    options = ["--model", tiny.REAL_MODEL, "--data-dir", data_dir, "--threads", 1]
    with server_process(*options) as (server, url), closing(Store(data_dir)) as store:
        tab = open_tab(url)
        ask(tab, "Write a story of at least 2,000 words about a lighthouse.")
        expect(tab.locator(".answer")).to_be_visible()
        chat_id = tab.url.partition("#")[2]
        wait_until(lambda: store.chats().load(chat_id, "").turns[0].answer.text)
        server.kill()
        tab.close()
    with server_process(*options) as (_, url):
        tab = open_tab(url)
        tab.locator("#sidebar").get_by_role("button", name="Write a story").click()
        expect(tab.locator(".answer")).to_contain_text(re.compile(r"\w"))
        expect(tab.locator(".receipt")).to_contain_text("Chatcore stopped while it was answering")


def test_one_line_says_which_turns_no_longer_fit(open_tab, open_chats):
    chats, chat_id = open_chats(), "a" * 32
    for turn in range(8):
        chats.ask(chat_id, f"{turn} " * 70, GenerationOptions(5, ignore_eos=True)).wait()
    num_dropped = chats.view(chat_id).num_dropped_turns
    assert 0 < num_dropped < 7
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{chat_id}")
        expect(tab.locator(".dropped")).to_have_count(1)
        expect(tab.locator(".dropped ~ .turn")).to_have_count(8 - num_dropped)


@pytest.mark.slow
def test_a_second_tab_follows_and_a_draft_survives_a_reload(open_tab):
    first = open_tab()
    second = open_tab(first.url)
    ask(first, "Hi")
    expect(second.locator(".receipt")).to_have_count(1)
    second.get_by_placeholder("Ask a question").fill("A draft")
    second.reload()
    expect(second.get_by_placeholder("Ask a question")).to_have_value("A draft")
    first.get_by_role("button", name="New chat", exact=True).click()
    expect(first.locator(".receipt")).to_have_count(0)
    first.go_back()
    expect(first.locator(".receipt")).to_have_count(1)


def test_a_question_waits_for_its_upload_and_is_refused_with_it(open_tab, tmp_path, monkeypatch):
    started, gate = threading.Event(), threading.Event()
    monkeypatch.setattr(
        uploads,
        "parse_document",
        lambda *given: started.set() or (gate.wait() and parse_document(*given)),
    )
    tab = open_tab()
    (path := tmp_path / "broken.pdf").write_text("%PDF-1.4")
    tab.locator("input[type=file]").set_input_files(path)
    try:
        while not started.is_set():
            tab.wait_for_timeout(50)
        ask(tab, "Summarise it")
        expect(tab.get_by_placeholder("Ask a question")).not_to_be_editable()
    finally:
        gate.set()
    expect(tab.get_by_role("alert")).to_contain_text("broken.pdf cannot be read")
    expect(tab.get_by_placeholder("Ask a question")).to_have_value("Summarise it")
    assert tab.locator(".question").count() == 0


def test_a_files_refusal_outlasts_the_upload_that_waited_behind_it(open_tab, tmp_path):
    tab, held = open_tab(), []
    tab.route("**/documents?name=broken.pdf*", lambda route: held.append(route))
    for name, text in (("broken.pdf", "%PDF-1.4"), ("sound.txt", "The ferry leaves at seven.")):
        (path := tmp_path / name).write_text(text)
        tab.locator("input[type=file]").set_input_files(path)
    while not held:
        tab.wait_for_timeout(50)
    held[0].continue_()
    expect(tab.locator(".document")).to_contain_text("sound.txt")
    expect(tab.get_by_role("alert")).to_contain_text("broken.pdf cannot be read")


@pytest.mark.parametrize("replaces", [False, True])
def test_what_is_typed_while_a_question_is_on_its_way_stays(open_tab, replaces):
    tab, held = open_tab(), []
    box = tab.get_by_placeholder("Ask a question")
    tab.route("**/turns", lambda route: held.append(route))
    box.fill("Say hello.")
    box.press("Enter")
    if replaces:
        box.select_text()
    box.press_sequentially("Say hello. Twice")
    box.press("ArrowLeft")
    while not any("Say hello." in route.request.post_data for route in held):
        tab.wait_for_timeout(50)
    tab.route("**/turns", lambda route: route.continue_())
    for route in held:
        route.continue_()
    expect(tab.locator(".receipt")).to_be_visible()
    expect(box).to_have_value("Say hello. Twice")
    assert box.evaluate("box => box.selectionStart") == len("Say hello. Twic")


@pytest.mark.slow
def test_ctrl_c_in_mid_answer_is_quiet_and_says_so_on_the_page(open_tab, data_dir):
    with server_process("--model", tiny.REAL_MODEL, "--data-dir", data_dir, "--threads", 1) as (
        server,
        url,
    ):
        tab = open_tab(url)
        ask(tab, "Write a story of at least 2,000 words about a lighthouse.")
        expect(tab.locator(".answer")).to_be_visible()
        with stalled_request(url):
            server.send_signal(signal.SIGINT)
            expect(tab.locator(".receipt")).to_contain_text(
                "Chatcore stopped while it was answering"
            )
            assert server.stderr.read().strip() == "Saving chats and the cache, then stopping…"
        tab.close()


def test_keys_options_versions_copying_and_export(open_tab, real_chats, monkeypatch):
    written = "<think>Hm.</think>So $x^2$:\n\n```python\nprint(1)\n```"
    monkeypatch.setattr(
        TextStream, "push", lambda stream, token: setattr(stream, "is_stopped", True) or written
    )
    tab = open_tab()
    tab.context.grant_permissions(["clipboard-read"])
    # As on a plain-HTTP address
    tab.evaluate("window.clipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    press(tab, "Instructions and sampling")
    tab.get_by_role("textbox", name="Instructions").fill("Be brief.")
    press(tab, "Save")
    expect(tab.locator("#options")).to_be_hidden()
    expect(tab.locator("#header .badge")).to_have_text("Instructions")
    assert real_chats.view(tab.url.partition("#")[2]).options.instructions == "Be brief."

    box = tab.get_by_placeholder("Ask a question")
    for key in ("a", "Shift+Enter", "b", "Enter"):
        box.press(key)
    expect(tab.locator(".receipt")).to_have_count(1)
    assert tab.locator(".question").inner_text() == "a\nb"
    expect(tab.locator(".thought .text")).to_be_hidden()
    expect(tab.locator(".answer msup")).to_be_visible()
    for name, copied in (
        ("Copy the code", "print(1)\n"),
        ("Copy the answer", written.partition("</think>")[2]),
    ):
        press(tab, name)
        wait_until(lambda copied=copied: tab.evaluate("clipboard.readText()") == copied)

    press(tab, "Answer again")
    expect(tab.locator(".version")).to_have_text("2 / 2")
    box.press("ArrowUp")
    tab.get_by_role("dialog").get_by_role("textbox").fill("Edited")
    tab.keyboard.press("Enter")
    expect(tab.locator(".version")).to_have_text("3 / 3")
    press(tab, "Previous version")
    expect(tab.locator(".question")).to_have_text("a b")
    press(tab, "Export this chat")
    with tab.expect_download() as download:
        confirm(tab, "JSON")
    assert [
        turn["question"] for turn in json.loads(download.value.path().read_text())["turns"]
    ] == ["a\nb", "a\nb", "Edited"]

    press(tab, "Light or dark")
    tab.reload()
    expect(tab.locator("#app")).to_have_css("background-color", "rgb(22, 25, 29)")


def test_an_answer_whose_stream_was_lost_is_shown_once_it_has_ended(open_tab, real_llm):
    tab = open_tab()
    with stepping(real_llm.engine) as permits:
        ask(tab, "Name three birds.")
        permits.release(4)
        expect(tab.locator(".is-answering .answer")).to_be_visible()
        tab.evaluate("window.stop()")
    expect(tab.locator(".receipt")).to_have_count(1)


def test_the_batch_page_tries_runs_and_downloads(open_tab, tmp_path):
    tab = open_tab()
    (path := tmp_path / "rows.csv").write_text(
        "id;Message\n" + "".join(f"{n};<b>puffin</b> number {n}\n" for n in range(12))
    )
    (examples := tmp_path / "examples.csv").write_text("text,label\nA puffin,bird\nA ferry,ship\n")
    tab.get_by_role("link", name="Batch").click()
    tab.locator("input[type=file]").set_input_files(path)
    press(tab, "Upload")
    expect(tab.get_by_label("The column with")).to_have_value("Message")
    tab.get_by_label("Instructions").fill("Bird or ship?")
    press(tab, "Try five rows")
    expect(tab.get_by_role("alert")).to_contain_text("labels")
    expect(tab.get_by_label("Instructions")).to_have_value("Bird or ship?")
    tab.locator("input[type=file]").set_input_files(examples)
    press(tab, "Try five rows")
    expect(tab.locator("tbody tr")).to_have_text(
        [re.compile(r"<b>puffin</b> number \d\s*bird")] * 5
    )
    press(tab, "Run")
    expect(tab.get_by_role("heading", name="Done")).to_be_visible()
    with tab.expect_download() as download:
        tab.get_by_role("link", name="JSONL").click()
    rows = list(map(json.loads, download.value.path().read_text().splitlines()))
    assert [(row["id"], row["label"]) for row in rows] == [(str(n), "bird") for n in range(12)]

    tab.on("dialog", lambda dialog: dialog.accept())
    press(tab, "Start again")
    tab.get_by_label("What to do").select_option("extract")
    tab.get_by_label("Fields, or").fill("bird, number:integer")
    for limit, refusal in (("many", "a whole number"), ("2", "limit of 2 tokens")):
        tab.get_by_label("Longest answer").fill(limit)
        press(tab, "Try five rows")
        expect(tab.locator("main")).to_contain_text(refusal)


@pytest.mark.parametrize("how", ["deleted", "unshared"])
@pytest.mark.slow
def test_a_withdrawn_document_leaves_the_pane_and_the_turns(open_tab, open_chats, how):
    chats = open_chats()
    bo = guest(chats, "Bo")
    bo.library.share(document_id := add(bo), True)
    answered(chats, chat_id := open_chat(chats, document_id)[0], "What is the code word?")
    chats.change_documents(
        chat_id, removed=[document_id]
    )  # So that nothing else about the chat will change
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{chat_id}")
        tab.locator(".source").first.click()
        tab.get_by_placeholder("Find in this document").fill("ferry")
        expect(tab.locator(".mention")).to_have_count(6)
        bo.library.delete(document_id) if how == "deleted" else bo.library.share(document_id, False)
        expect(tab.locator(".pane, .mention, .source")).to_have_count(0)
        assert "heron" not in tab.content()


def test_a_sentences_number_opens_its_source_and_words_alone_are_said(
    open_tab, open_chats, monkeypatch
):
    monkeypatch.setattr(Answer, "text", "The code word is heron. The ferry leaves at seven.")
    chats = open_chats()
    answered(chats, chat_id := open_chat(chats, add(chats))[0], "What is the code word?")
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{chat_id}")
        expect(tab.locator(".answer .citation")).to_have_text(["1", "2"])
        tab.locator(".citation").last.hover()
        expect(tab.get_by_role("tooltip")).to_contain_text("The ferry leaves at seven.")
        tab.locator(".citation").last.click()
        expect(tab.locator(".pane mark")).to_have_text("The ferry leaves at seven.")
        expect(tab.locator(".words-alone")).to_contain_text("by words alone")
