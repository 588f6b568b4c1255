import csv
import json
import os
import signal
import subprocess
import sys

import pytest

import tiny
from chatcore.jobs.tables.reading import read_table
from waiting import wait_until


@pytest.fixture
def rows(tmp_path):
    texts = {7: "", 50: "long " * 400, 120: "Two\nlines"}
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "Text", "label"), *((n, texts.get(n, f"Row {n}"), "true") for n in range(200))]
        )
    return path


# It holds row 100 for ever, so that the signal comes at a known place.
STALLING = """
import sys, time
from chatcore.jobs import calls, classify
from chatcore_ui.cli.main import main
run = classify.Classify.run
def stall(task, calls, text):
    if text == "Row 100":
        calls._stopped.wait()
    return run(task, calls, text)
classify.Classify.run = stall
main()
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_200_rows_stopped_at_row_100_go_on_with_none_lost_or_doubled(
    chatcore, tiny_model, rows, tmp_path, stop
):
    out, journal = tmp_path / "out.jsonl", tmp_path / "out.jsonl.progress"
    command = ["classify", rows, "--labels", "a,b", "--out", out, "--model", tiny_model[0]]
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, *command], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(lambda: journal.exists() and journal.read_text().count("\n") == 101)
            assert "Another run" in chatcore(*command)[2]
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    journal.write_text(journal.read_text() + '{"label": "a", "conf')
    before = journal.read_bytes()
    assert "another set of options" in chatcore(*command, "--instructions", "New")[2]
    assert "another model" in chatcore(*command, "--weights", "float32")[2]
    original = rows.read_bytes()
    rows.write_bytes(original + b"200,More,true\r\n")
    assert "another input" in chatcore(*command)[2]
    assert journal.read_bytes() == before
    rows.write_bytes(original)
    os.utime(out, (later := journal.stat().st_mtime + 60, later))
    assert "changed after its run stopped" in chatcore(*command)[2]
    os.utime(out, (0, 0))

    code, _, err = chatcore(*command)
    written = list(map(json.loads, out.read_text().splitlines()))
    assert (code, "failed: 2" in err, journal.exists()) == (0, True, False)
    assert [(row["id"], row["input_label"]) for row in written] == [
        (str(n), "true") for n in range(200)
    ]
    assert [n for n, row in enumerate(written) if row["label"] not in ("a", "b")] == [7, 50]
    assert (
        "empty" in written[7]["error"],
        "1024" in written[50]["error"],
        written[120]["Text"],
    ) == (True, True, "Two\nlines")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("classify ROWS --labels a,b --out ROWS --overwrite", "is an input too"),
        ("classify ROWS --labels a,b --out OLD", "exists"),
        ("classify ROWS --labels a,b --out NEW.txt", "must end in"),
        ("classify ROWS --labels a,b --out NEW/x.csv", "there is no folder"),
        ("classify ROWS --out NEW.csv", "2 to 100,000 labels"),
        ("classify ROWS --examples OLD --out NEW.csv", "no examples"),
        ("classify NEW.tsv --labels a,b --out NEW.csv", "cannot be read"),
        ("extract ROWS --out NEW.csv", "either --schema or --fields"),
        ("extract ROWS --fields a:colour --out NEW.csv", "NAME:TYPE"),
        ("extract ROWS --schema OLD --out NEW.csv", "not valid JSON"),
    ],
)
def test_slips_are_told_before_a_model_loads_and_touch_no_file(
    chatcore, rows, tmp_path, args, cause
):
    (old := tmp_path / "old.csv").write_text("Mine")
    names = {"ROWS": rows, "OLD": old}
    given = [names.get(each, each.replace("NEW", str(tmp_path / "new"))) for each in args.split()]
    code, _, err = chatcore(*given, "--model", "./no model")
    assert (code, cause in err) == (1, True), err
    assert (sorted(tmp_path.iterdir()), old.read_text()) == ([old, rows], "Mine")


def test_extract_reads_a_folder_into_a_workbook_inside_it(chatcore, tiny_model, tmp_path):
    (tmp_path / "sub").mkdir()
    for name, content in {
        "b.json": b'{"a": 1}',
        "sub/a.html": b"<p>Words",
        "c.pdf": b"%PDF-1.4",
        ".hidden": b"x",
    }.items():
        (tmp_path / name).write_bytes(content)
    out = tmp_path / "out.xlsx"
    for _ in range(2):
        code, *_ = chatcore(
            "extract",
            tmp_path,
            "--fields",
            "is_late:boolean",
            "--out",
            out,
            "--overwrite",
            "--model",
            tiny_model[0],
        )
        written = [row.values for row in read_table(out, None)]
        assert (code, list(written[0])) == (0, ["file", "is_late", "error"])
        assert [(row["file"], "damaged" in row["error"]) for row in written] == [
            ("b.json", False),
            ("c.pdf", True),
            ("sub/a.html", False),
        ]


def test_questions_go_on_past_one_that_is_too_long(chatcore, tiny_model, tmp_path):
    (path := tmp_path / "questions.txt").write_text(
        f"How many beds?\n{'x' * 2000}\nAre dogs allowed?"
    )
    command = ["ask", tiny.SAMPLE, "--questions", path, "--max-tokens", 3, "--model", tiny_model[0]]
    out = tmp_path / "out.json"
    code, printed, _ = chatcore(*command, "--json")
    assert (code, chatcore(*command, "--out", out)[0]) == (1, 0)
    for written in (list(map(json.loads, printed.splitlines())), json.loads(out.read_text())):
        assert [("error" in row, row["question"][:3]) for row in written] == [
            (False, "How"),
            (True, "xxx"),
            (False, "Are"),
        ]
        assert written[0]["given"][0]["file"] == "sample.md"
