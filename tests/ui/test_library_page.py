"""Collections, answers' tables and the Batch page's corrections, in real Chromium."""

import re

import openpyxl
from playwright.sync_api import expect

from chatcore.qa.answer import Answer
from rooms import answered
from serving import serving
from tabs import confirm, press


def test_a_folder_becomes_a_collection_whose_files_are_ticked_in_and_out(
    open_tab, open_chats, tmp_path
):
    (folder := tmp_path / "Leases" / "old").mkdir(parents=True)
    for name, text in (
        ("../a.txt", "Pets."),
        ("b.txt", "Rent."),
        ("bad.pdf", "%PDF-1.4"),
        (".DS_Store", "x"),
    ):
        (folder / name).write_text(text)
    with serving(open_chats()) as url:
        tab = open_tab(url)
        with tab.expect_file_chooser() as chooser:
            press(tab, "Add a folder")
        chooser.value.set_files(folder.parent)
        expect(tab.locator(".overview")).to_contain_text(
            re.compile("Leases2 files.*old/bad.pdf cannot be read")
        )
        press(tab, "Choose files")
        tab.get_by_label("old/b.txt").uncheck()
        confirm(tab, "Use these")
        expect(tab.locator("#header")).to_contain_text("1 of 2 files")

        tab.get_by_role("link", name="See its files").click()
        tab.get_by_label("Search the files").fill("rent")
        press(tab, "Search")
        expect(tab.locator(".member a")).to_have_text(["old/b.txt"])
        press(tab, "Rename")
        tab.get_by_role("dialog").get_by_role("textbox").fill("<b>Flats")
        confirm(tab, "Rename")
        expect(tab.locator("h1")).to_have_text("<b>Flats")
        press(tab, "Delete")
        confirm(tab, "Delete")
        expect(tab.locator("#listing")).to_contain_text("no collection yet")


def test_an_answers_table_is_saved_as_csv_with_no_formula(open_tab, open_chats, monkeypatch):
    monkeypatch.setattr(Answer, "text", '| File | Rent |\n|---|---|\n| =A1, "é" | -5 |')
    answered(chats := open_chats(), "a" * 32, "List them")
    with serving(chats) as url:
        tab = open_tab(f"{url}/#{'a' * 32}")
        with tab.expect_download() as download:
            press(tab, "Download as CSV")
        assert (
            download.value.path().read_text("utf-8-sig") == '"File","Rent"\n"\'=A1, ""é""","-5"\n'
        )


def test_a_sheet_is_chosen_examples_are_checked_and_a_label_is_corrected(
    open_tab, open_chats, tmp_path
):
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, ["Note", "Ignore this"]),
        (book.create_sheet("Mail"), ["Text", "puffin", "ferry"]),
    ):
        for row in rows:
            sheet.append([row])
    book.save(path := tmp_path / "book.xlsx")
    (examples := tmp_path / "examples.csv").write_text(
        "text,label\n" + "".join(f"puffin {n},bird\nferry {n},ship\n" for n in range(3))
    )
    with serving(chats := open_chats()) as url:
        tab = open_tab(url)
        tab.goto(f"{url}/batch")
        tab.locator("input[type=file]").set_input_files(path)
        press(tab, "Upload")
        tab.get_by_label("The sheet").select_option("Mail")
        expect(tab.locator("tbody td")).to_have_text(["puffin", "ferry"])
        expect(tab.get_by_label("The sheet")).to_be_focused()
        tab.locator("input[type=file]").set_input_files(examples)
        press(tab, "Check the examples")
        expect(tab.locator(".checked h2")).to_have_text(re.compile(r"\d+% right on 2 examples"))
        press(tab, "Run")
        label = tab.get_by_label("The label of row 1")
        other = {"bird": "ship", "ship": "bird"}[label.input_value()]
        label.fill(other)
        press(tab, "Run again with the corrections")
        expect(tab.locator("tbody tr").first).to_contain_text("1.0")
        expect(label).to_have_attribute("value", other)
        for _ in range(3):
            tab.go_back()
            expect(tab.locator("h1")).to_have_text("book.xlsx")
            assert tab.get_by_role("alert").count() == 0
        assert [job.state for job in chats.app.store.jobs("local").all()] == ["done"]
        names = [each["name"] for each in tab.request.get(f"{url}/engine/state").json()["entries"]]
        assert names == ["Batch: book.xlsx"]
