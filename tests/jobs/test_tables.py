"""Tables as people save them."""

import csv
import io
import json
import tracemalloc
from types import SimpleNamespace

import openpyxl
import pytest

from chatcore.errors import JobError
from chatcore.jobs.form import Form
from chatcore.jobs.journal import Journal
from chatcore.jobs.sources import table_source
from chatcore.jobs.tables.reading import read_table
from chatcore.jobs.tables.writing import write_table

ROWS = [
    ["id", "text", "note"],
    ["1", "Café, s'il vous plaît", "007"],
    ["2", 'Two\nlines; "quoted"', ""],
    ["3", "€5", "x"],
]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


def delimited(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


SAVED = {
    "clean": delimited(ROWS).encode(),
    "semicolons, Windows-1252": delimited(ROWS, ";").encode("cp1252"),
    "tabs, UTF-16": delimited(ROWS, "\t").encode("utf-16"),
    "a mark and a hint": f"sep=;\r\n{delimited(ROWS, ';')}".encode("utf-8-sig"),
    "a title": delimited([["Text"], [], ["Export of 3 May, final", "", ""], *ROWS], ";").encode(),
    "empty rows and columns": delimited(
        [*(["", *row, ""] for row in [ROWS[0], [""] * 3, *ROWS[1:]]), [], []]
    ).encode(),
    "xlsx": workbook([["About this file"]], [["A title"], [], *ROWS]),
    "json": json.dumps(RECORDS, indent=1).encode("utf-16"),
    "json in a wrapper": json.dumps({"count": 3, "rows": RECORDS}).encode(),
    "json lines": "\r\n\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
}


def source_of(tmp_path, data, column="text"):
    (path := tmp_path / "rows.dat").write_bytes(data if isinstance(data, bytes) else data.encode())
    return table_source(path, column)


@pytest.mark.parametrize("how", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, how):
    source = source_of(tmp_path, SAVED[how], " TEXT ")
    assert [(item.values, item.text()) for item in source.items()] == [
        (row, row["text"]) for row in RECORDS
    ]
    assert [item.values for item in source_of(tmp_path, SAVED[how], None).items()] == RECORDS


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (",text,n\n0,a,1\n1,b,2\n", ["a", "b"]),
        (",text\n0,a\n1,text\n2,b\n", ["a", "text", "b"]),
        ("id;text;amount\n1;a, b;1,5\n2;c, d;2,5\n", ["a, b", "c, d"]),
        ("text\na, b\nc, d\ne, f\n", ["a, b", "c, d", "e, f"]),
        ('id, text, n\n1, "a, b", 2\n', ["a, b"]),
        ('id\ttext\n1\t"Great" I said\n2\tb\n', ['"Great" I said', "b"]),
        ("Export,2024-03-01\nid,text\n1,a\n", ["a"]),
        ("text\n\na b\n\nc d\n\ne f\n", ["a b", "c d", "e f"]),
        ("text,Feedback 2024-05-01\na,b\nc,d\n", ["a", "c"]),
        ("text,Feedback 2024-05-01\n\na,b\nc,d\n", ["a", "c"]),
        ("id,text\n\n1,a\n2,b\n", ["a", "b"]),
        ("```csv\nid,text\n1,a\n2,b\n```\n", ["a", "b"]),
        ("```\ntext\na\nb\n```", ["a", "b"]),
        ('id,text\n1,"a\n```\nb"\n', ["a\n```\nb"]),
        ("| id | text |\n|---|:--|\n| 1 | a b |\n| 2 | c |\n", ["a b", "c"]),
        ("text\na\n~~~\n``` b c\n", ["a", "~~~", "``` b c"]),
        ("Name:,text\nAnn,a\nBob,b\n", ["a", "b"]),
        ("Export of 2024-05-01\nid, text\n1, a\n", ["a"]),
        ("My tickets\n\ntext\na\nb\n", ["a", "b"]),
        (
            '{"columns": ["id"], "errors": [], "data": [\n{"text": "a"},\n{"text": "b"}\n]}',
            ["a", "b"],
        ),
        ('{\n"text": "a",\n"tags": ["x"]\n}', ["a"]),
    ],
)
@pytest.mark.parametrize("column", ["text", None])
def test_the_header_is_found_with_or_without_a_columns_name(tmp_path, data, texts, column):
    assert [item.values["text"] for item in source_of(tmp_path, data, column).items()] == texts


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.dat"])
@pytest.mark.parametrize("first", [["a", "b"], [], [{"a": 1}], [["a"]], "a"], ids=str)
def test_lines_of_lists_are_told_from_one_list_under_any_name(tmp_path, name, first):
    values = [first, ["c", "d"]]
    forms = [json.dumps(values), json.dumps(values, indent=1)]
    forms += ["\n".join(map(json.dumps, values))] if isinstance(first, list) else []
    for text in forms:
        (path := tmp_path / name).write_text(f"{text}\n")
        assert [row.values["text"] for row in read_table(path, "text")] == values


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("rows.json", '[\n7,\n"a"\n]', [7, "a"]),
        ("rows.jsonl", '[7]\n["a"]', [[7], ["a"]]),
        ("rows.csv", "[2024]\nid,text\n1,a", ["a"]),
    ],
)
def test_the_name_settles_whether_a_bracket_and_a_number_begin_json(tmp_path, name, text, values):
    (path := tmp_path / name).write_text(text)
    assert [row.values["text"] for row in read_table(path, "text")] == values


@pytest.mark.parametrize("text", ['["a",\n["b"]\n["c"]', '{"text":\n{"text": "b"}\n{"text": "c"}'])
def test_json_lines_are_known_though_the_first_is_damaged(tmp_path, text):
    (path := tmp_path / "rows").write_text(text)
    assert [bool(row.error) for row in read_table(path, "text")] == [True, False, False]


@pytest.mark.parametrize("first_line", ["```json", "// Exported in May"])
def test_json_below_a_fence_or_a_comment_is_not_taken_for_csv(tmp_path, first_line):
    (path := tmp_path / "rows.json").write_text(f"{first_line}\n{json.dumps(RECORDS, indent=1)}")
    with pytest.raises(JobError, match="a comment or a code fence"):
        table_source(path, None)


def test_a_table_that_changes_under_a_run_ends_it(tmp_path):
    items = source_of(tmp_path, "text\na\nb\n").items()
    next(items)
    (tmp_path / "rows.dat").write_text("text\na\n")
    with pytest.raises(JobError, match="was changed"):
        list(items)


def test_a_single_column_keeps_its_commas_and_a_late_accent_decides_the_encoding(tmp_path):
    data = ("text\n" + "one, two; three\n" * 70_000 + '"a, b"\ncafé\n').encode("cp1252")
    texts = [item.text() for item in source_of(tmp_path, data).items()]
    assert (texts[0], texts[-2:]) == ("one, two; three", ["a, b", "café"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("id,body\n1,a\n", "no column 'text'. Its columns are 'id', 'body'"),
        ("Text,TEXT\na,b\n", "could be 'Text' or 'TEXT'"),
        ("text,text\na,b\n", "more than one column"),
        ('id,text\n1,a\n2,"b\n3,c\n', "from line 3 on: a quotation mark is stray"),
        ('id,text\n1,"Best\n2,fine\n3,a 5" screen\n', "from line 2 on"),
        ('{"a": [{}], "b": [{}]}', "could be 'a' or 'b'"),
        ('[{"text": "\\udc00"}]', "not valid JSON"),
        ("id,text\n", "no rows"),
        ("", "no rows"),
        ('[{"text": "a"}, {', "not valid JSON"),
        (b"PK\x03\x04", "damaged"),
        (b"%PDF-1.4", "not a table"),
        (workbook(ROWS, ROWS), "sheets 'Sheet1' and 'Sheet2'"),
    ],
    ids=range(13),
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, data, cause):
    with pytest.raises(JobError, match=cause):
        source_of(tmp_path, data)


@pytest.mark.parametrize(
    "data", ["id,text\n1,a\n2,b,stray\n3,c\n", '{"text": "a"}\n{"text": \n{"text": "c"}']
)
def test_one_bad_row_is_that_rows_error(tmp_path, data):
    (path := tmp_path / "rows").write_text(data)
    assert [bool(row.error) for row in read_table(path, "text")] == [False, True, False]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".json", ".jsonl"])
def test_what_is_written_reads_back_and_is_no_formula(tmp_path, suffix):
    values = ["=1+1", "@SUM(A1)", "+cmd|x", "-5", "鷺\nline"]
    with (path := tmp_path / f"out{suffix}").open("wb") as file:
        write_table(
            file, suffix, ["text", "=name"], ({"text": each, "=name": "x"} for each in values)
        )
    quote = "'" if suffix.endswith("sv") else ""
    expected = [quote + each for each in values[:3]] + values[3:]
    assert [row.values for row in read_table(path, "text")] == [
        {"text": each, f"{quote}=name": "x"} for each in expected
    ]
    if suffix == ".xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row} == {
            "s"
        }


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_rows_are_not_held_in_memory(tmp_path, suffix):
    with (path := tmp_path / f"rows{suffix}").open("wb") as file:
        write_table(
            file, suffix, ["id", "text"], ({"id": n, "text": f"{n:01000}"} for n in range(5000))
        )
    rows = read_table(path, "text")
    next(rows)
    tracemalloc.start()
    count, peak = sum(1 for _ in rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (4999, True)


@pytest.mark.parametrize(
    "data",
    [
        "Customer feedback\n\nIt was late.\nGood\nIt broke.\n",
        "Feedback 2024-05-01\nIt was late.\nGood\nIt broke.\n",
    ],
)
def test_a_name_of_several_words_over_one_column_is_no_title(tmp_path, data):
    source = source_of(tmp_path, data, None)
    assert (source.columns, source.num_rows) == ([data.partition("\n")[0]], 3)


def test_a_sheets_values_pass_through_exactly_and_the_model_sees_them_as_shown(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["Depot", "Share", None],
        [None, "May", "June"],
        ["North", 0.125, 1],
        [None, 0.5, 2],
    ):
        sheet.append(row)
    for cells in ("A1:A2", "B1:C1", "A3:A4"):
        sheet.merge_cells(cells)
    sheet["B4"].number_format = "0%"
    book.save(data := io.BytesIO())
    _, last = source_of(tmp_path, data.getvalue(), None).items()
    assert last.values == {"Depot": "North", "Share May": 0.5, "Share June": 2}
    assert last.text() == "Depot: North\nShare May: 50%\nShare June: 2"


@pytest.mark.parametrize(
    ("data", "column", "rows"),
    [
        ("id,Feedback 2024-05-01\n1,a\n2,b\n", None, [{"1": "2", "a": "b"}]),
        ("text\na\n```\n", "text", [{"text": "a"}, {"text": "```"}]),
        ("Report\nid | text\n1 | a\n", None, [{"Report": "id | text"}, {"Report": "1 | a"}]),
        ("Of 2024-05-01\nid, text\n1, a\n", "text", [{"id": "1", "text": " a"}]),
        (workbook([["id", True], [1, 2]]), "True", [{"id": 1, "True": 2}]),
    ],
    ids=range(5),
)
def test_a_job_of_the_first_release_keeps_the_rows_that_it_had(tmp_path, data, column, rows):
    """The rows are those that 0.1.0 gave."""
    (path := tmp_path / "rows.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    (journal := tmp_path / "journal").write_text('{"format": 1}\n')
    source = Form(column=column).source(SimpleNamespace(input=path, journal=journal))
    assert [item.values for item in source.items()] == rows


def test_only_the_first_releases_journal_is_taken_for_one(tmp_path):
    journal = Journal(tmp_path / "new")
    assert not journal.is_of_first_release()
    with journal.adding({}):
        pass
    assert not journal.is_of_first_release()
