"""Tables outside PDFs, and the numbers in them."""

import csv
import datetime
import io
import random
import struct

import docx
import openpyxl
import pptx
import pytest
from openpyxl.comments import Comment

from chatcore.documents.document import parse_document
from chatcore.documents.grids.cells import Cell
from chatcore.documents.grids.number_formats import cell_of
from chatcore.documents.places import with_headers
from chatcore.documents.readers.detection import extract
from chatcore.documents.readers.joining import join_blocks
from chatcore.documents.readers.sheets import sheet_blocks
from chatcore.documents.table import Table
from chatcore.retrieval.passages import split_passages
from files import compound_file, grids, joined, relationships, saved, unzipped, zipped


def as_xlsx(rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([None if cell == "" else cell for cell in row])
    for top, left, bottom, right in merges:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    return saved(book)


def as_docx(rows, merges=()):
    table = (document := docx.Document()).add_table(len(rows), len(rows[0]))
    for top, left, bottom, right in merges:
        table.cell(top, left).merge(table.cell(bottom, right))
    for y, row in enumerate(rows):
        for x, text in enumerate(row):
            if text:
                table.cell(y, x).text = text
    return saved(document)


def as_pptx(rows, merges=()):
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    table = shapes.add_table(len(rows), len(rows[0]), 0, 0, 9000, 9000).table
    for y, row in enumerate(rows):
        for x, text in enumerate(row):
            table.cell(y, x).text = text
    for top, left, bottom, right in merges:
        table.cell(top, left).merge(table.cell(bottom, right))
    return saved(deck)


def marked_up(rows, merges, row_form, cell_form, covered_form):
    spans = {(t, l): (b + 1 - t, r + 1 - l) for t, l, b, r in merges}  # noqa: E741
    covered = {
        (y + t, x + left) for (t, left), (h, w) in spans.items() for y in range(h) for x in range(w)
    }
    return "".join(
        row_form.format(
            "".join(
                covered_form
                if (y, x) in covered - spans.keys()
                else cell_form.format(*spans.get((y, x), (1, 1)), text)
                for x, text in enumerate(row)
            )
        )
        for y, row in enumerate(rows)
    )


def as_html(rows, merges=()):
    body = marked_up(rows, merges, "<tr>{}", "<td rowspan={} colspan={}>{}", "")
    return f"<html><table>{body}</table>".encode()


def as_opendocument(kind):
    def write(rows, merges=()):
        cell = '<table-cell number-rows-spanned="{}" number-columns-spanned="{}"><p>{}</p></table-cell>'
        body = marked_up(rows, merges, "<table-row>{}</table-row>", cell, "<covered-table-cell/>")
        return zipped(
            {"content.xml": f'<d><body><{kind}><table name="S">{body}</table></{kind}></body></d>'}
        )

    return write


def as_csv(delimiter):
    def write(rows):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        return text.getvalue().encode()

    return write


def as_markdown(rows):
    lines = [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
    return "\n".join(["Some words.", "", *lines, "", "More words."]).encode()


def as_rtf(rows):
    lines = (
        "\\trowd\\cellx900\\intbl " + "".join(f"{cell}\\cell " for cell in row) + "\\row\n"
        for row in rows
    )
    return f"{{\\rtf1 Some words.\\par\n{''.join(lines)}\\pard More words.\\par}}".encode()


MERGING = {
    "a.xlsx": as_xlsx,
    "a.docx": as_docx,
    "a.pptx": as_pptx,
    "a.html": as_html,
    "a.odt": as_opendocument("text"),
    "a.ods": as_opendocument("spreadsheet"),
}
WRITERS = MERGING | {
    "a.csv": as_csv(","),
    "b.csv": as_csv(";"),
    "a.txt": as_csv("\t"),
    "a.md": as_markdown,
    "a.rtf": as_rtf,
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_table_keeps_each_value_under_its_header(name):
    values = ["", "", "", "", "7", "(1,234)", "12.5%", "Rope, tarred", "It leaks. Mend it."]
    for seed in range(12):
        rng = random.Random(seed)
        width = rng.choice([2, 3, 12])
        rows = [["Name", *(f"Week {n}" for n in range(1, width))]]
        for number in range(rng.randint(2, 6)):
            rows.append([f"Crew {number}", *rng.choices(values, k=width - 1)])
        rows[-1][-1] = "750"
        data = WRITERS[name](rows)
        assert grids(data, name) == [rows], seed
        text, _, _, (table,) = joined(data, name)
        for row, start, end in zip(rows[1:], table.row_starts, table.row_ends, strict=True):
            assert all(cell in text[start:end] for cell in row) and "\n" not in text[start:end]


@pytest.mark.parametrize("name", MERGING)
def test_merged_cells_belong_to_each_row_and_column(name):
    rows = [
        ["Depot", "Item", "Summer", "", "Winter", ""],
        ["", "", "In", "Out", "In", "Out"],
        ["North", "Rope", "1", "2", "3", "4"],
        ["", "Oar", "Closed", "", "7", "8"],
    ]
    merges = [(0, 0, 1, 0), (0, 1, 1, 1), (0, 2, 0, 3), (0, 4, 0, 5), (2, 0, 3, 0), (3, 2, 3, 3)]
    assert grids(MERGING[name](rows, merges), name) == [
        [
            ["Depot", "Item", "Summer In", "Summer Out", "Winter In", "Winter Out"],
            ["North", "Rope", "1", "2", "3", "4"],
            ["North", "Oar", "Closed", "Closed", "7", "8"],
        ]
    ]


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods", "a.csv", "b.csv"])
def test_a_title_and_empty_rows_change_nothing(name):
    rows = [
        ["Name", "Quay", "Fee"],
        ["Ann", "North", "5"],
        ["Bob", "South", "7"],
        ["Cy", "East", "9"],
    ]
    blank = [""] * 3
    data = WRITERS[name](
        [["Fees for May", "", ""], blank, rows[0], blank, *rows[1:3], blank, rows[3]]
    )
    assert grids(data, name) == [rows]
    assert joined(data, name).tables[0].caption == "Fees for May"


def test_a_sheet_may_hold_several_tables():
    first, second = (
        [["Name", "Fee"], ["Ann", "5"], ["Bob", "7"]],
        [["Boat", "Seats"], ["Tern", "40"]],
    )
    data = as_xlsx([["Fees"], *first, [], ["Boats"], [], *second])
    assert grids(data) == [first, second]
    assert [table.caption for table in joined(data).tables] == ["Fees", "Boats"]


@pytest.mark.parametrize("name", ["a.xlsx", "a.html", "a.csv"])
@pytest.mark.parametrize(
    "text",
    [
        ",Basic,Pro/Support,Email,Phone/Users,5,50/Price,9,29",
        ",Q1,Q2/Revenue,2010,1995/Cost,500,600/Tax,7,8",
        "Name,Team,Pay/Ann,Ops,5/Bob,Ops,6/,,/Cy,Ops,TBD/Di,Ops,7",
        "Item,In,Out/Rope,5,6/Oar,7,8/,,/Lamp,2000,1999/Flag,1,2",
    ],
)
def test_a_row_of_words_or_years_stays_a_row(name, text):
    rows = [line.split(",") for line in text.split("/")]
    assert grids(WRITERS[name](rows), name) == [list(filter(any, rows))]


def test_a_name_merged_over_two_columns_takes_no_row_with_it():
    rows = [["Name", "Address", ""], ["Ann", "High St", "Leeds"], ["Bob", "Low Rd", "York"]]
    assert grids(as_xlsx(rows, [(0, 1, 0, 2)])) == [[["Name", "Address", "Address"], *rows[1:]]]


def test_a_name_or_unit_beside_one_year_holds_for_all():
    rows = [
        ["", "", "Year ended", ""],
        ["", "2025", "2024", "2023"],
        ["", "", "(in euros)", ""],
        ["Fares", "5", "6", "7"],
    ]
    assert grids(as_html(rows))[0][0][1:] == [
        f"Year ended {n} (in euros)" for n in (2025, 2024, 2023)
    ]


def test_an_excerpt_of_a_row_is_whole_and_has_its_own_headers():
    rows = [
        ["Name", *"ABCDEFGHI", "Note"],
        ["Ann", *"123456789", ""],
        ["Bob", *[""] * 8, "750", "Late. Paid twice."],
    ]
    document = parse_document("fees.csv", as_csv(";")(rows))
    (table,) = document.tables
    *_, last = split_passages(document.text, zip(table.row_starts, table.row_ends, strict=True))
    assert with_headers(document, *last) == ["Name | I | Note", "Bob | 750 | Late. Paid twice."]
    assert with_headers(document, 0, 4) == ["Name"]


def test_a_separator_at_each_lines_end_makes_no_column():
    assert grids(b"Name;Fee;\nAnn;5;\n", "a.csv") == [[["Name", "Fee"], ["Ann", "5"]]]


def test_a_stray_quotation_mark_keeps_the_text_and_is_named():
    found = extract("a.csv", b'id,text\n1,a\n2,"b\n3,c\n', "")
    assert found.blocks[0].text.endswith("3,c") and "from line 3 on" in found.warning


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["(1,234)", "$ 5.50", "12.5%", "−3", "1.2e3", "7-"], [-1234, 5.5, 0.125, -3, 1200, -7]),
        (["1.234", "12,5 €", "1 234,5", "(2.000,25)"], [1234, 12.5, 1234.5, -2000.25]),
        (["1,234", "12,34,567", "CHF 1'000", "$(8)"], [1234, 1234567, 1000, -8]),
        (["１２．５", "（３）"], [12.5, -3]),
        (["1.2.3", "2024-05-01", "—", "(5", "A4"], ["1.2.3", "2024-05-01", "—", "(5", "A4"]),
    ],
)
def test_printed_figures_have_their_numbers(cells, values):
    table = Table("", [""] * len(cells), 0, ["\t".join(cells)])
    assert [table.value(0, column) for column in range(len(cells))] == values


MOMENT = datetime.datetime(2024, 3, 5, 14, 7, 9)
ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.125, "0.0%", "12.5%"),
        (0.285, "0%", "29%"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.00", "0.00"),
        (-1234.5, '"£"#,##0.00', "-£1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (-12, "0;[Red]0", "-12"),
        (1234.5, ACCOUNTING, "$1,234.50"),
        (-5, ACCOUNTING, "$(5.00)"),
        (0, ACCOUNTING, "$-"),
        (1234567, '0.0,,"M"', "1.2M"),
        (1500, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "1.5K"),
        (1234, "00000", "01234"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (12345.678, "0.00E+00", "1.23E+04"),
        (2.375, "# ?/?", "2 3/8"),
        (3.5, 'General" kg"', "3.5 kg"),
        (42, ";;;", "42"),
        (MOMENT, "dd/mm/yyyy", "05/03/2024"),
        (MOMENT, "d-mmm-yy h:mm AM/PM", "5-Mar-24 2:07 PM"),
        (MOMENT, "[$-409]dddd, mmmm d;@", "Tuesday, March 5"),
        (MOMENT, "mm:ss", "07:09"),
        (MOMENT.date(), "mm-dd-yy", "2024-03-05"),
        (datetime.timedelta(hours=37, minutes=5), "[h]:mm", "37:05"),
    ],
)
def test_a_value_reads_as_its_format_shows_it(value, code, shown):
    assert cell_of(value, code).text == shown


def test_a_shown_number_is_its_value_to_the_last_shown_digit():
    rng = random.Random(0)
    for _ in range(2000):
        number, decimals = rng.uniform(-1, 1) * 10 ** rng.randint(-3, 12), rng.randint(0, 4)
        stem = rng.choice(["0", "#,##0", '"$"#,##0']) + f".{'0' * decimals}" * bool(decimals)
        stem += (percent := rng.choice(["", "%"]))
        shown = cell_of(number, rng.choice([stem, f"{stem};({stem})", f"{stem};[Red]{stem}"])).text
        read = Table("", ["", ""], 0, [f"{shown}\t0.5"]).value(0, 0)
        step = 10 ** -(decimals + 2 * bool(percent))
        assert read == pytest.approx(number, abs=0.5 * step + 1e-14 * abs(number)), (number, shown)


def test_a_sheet_shows_formats_errors_and_comments_and_keeps_exact_values():
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["Name", "Share", "Paid", "Rate"])
    sheet.append(["Ann", 1 / 3, MOMENT.date(), "#DIV/0!"])
    sheet["B2"].number_format, sheet["C2"].number_format = "0%", "d mmm yy"
    sheet["B2"].comment = Comment("Before tax", "")
    text, _, _, (table,) = joined(saved(book))
    assert text.endswith("Ann | 33% | 5 Mar 24 | #DIV/0!\n\nComment on B2 (Ann, 33%): Before tax")
    assert (table.value(0, 1), table.value(0, 2)) == (pytest.approx(1 / 3, abs=1e-15), "2024-03-05")


def test_a_sheet_with_only_a_text_box():
    parts = unzipped(saved(openpyxl.Workbook()))
    parts["xl/worksheets/_rels/sheet1.xml.rels"] = relationships([("drawing", "../d.xml")])
    parts["xl/d.xml"] = (
        "<wsDr><sp><txBody><p><r><t>Shut on Sundays</t></r></p></txBody></sp></wsDr>"
    )
    assert joined(zipped(parts)).text == "# Sheet\n\nShut on Sundays"


def test_a_workbook_whose_styles_openpyxl_refuses_still_gives_its_values():
    parts = unzipped(as_xlsx([["Name", "Fee"], ["Ann", 5]]))
    parts["xl/styles.xml"] = parts["xl/styles.xml"].replace(b"gray125", b"unheardOf")
    assert grids(zipped(parts)) == [[["Name", "Fee"], ["Ann", "5"]]]
    assert "no formats" in extract("a", zipped(parts), "").warning


def test_xlsb_has_its_formats_merges_errors_and_comments():
    def record(kind, data=b""):
        return (
            (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7]))
            + bytes([len(data)])
            + data
        )

    def string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def row(top, *cells):
        records = [record(0, struct.pack("<I13x", top))]
        for left, (kind, style, data) in cells:
            records.append(record(kind, struct.pack("<II", left, style) + data))
        return b"".join(records)

    def words(text):
        return 6, 0, string(text)

    styles = record(615, struct.pack("<I", 1)) + record(44, struct.pack("<H", 164) + string("0.0%"))
    styles += (
        record(617, struct.pack("<I", 2))
        + record(47, bytes(16))
        + record(47, struct.pack("<HH12x", 0, 164))
    )
    sheet = record(129) + record(148, struct.pack("<4I", 0, 2, 0, 1)) + record(145)
    sheet += row(0, (0, words("Depot")), (1, words("Share")))
    sheet += row(1, (0, words("North")), (1, (5, 1, struct.pack("<d", 0.125))))
    sheet += (
        row(2, (1, (3, 0, b"\x07"))) + record(146) + record(176, struct.pack("<4I", 1, 2, 0, 0))
    )
    book = (
        record(156, struct.pack("<II", 0, 1) + string("0") + string("Stock"))
        + record(144)
        + record(157)
    )
    parts = {
        "_rels/.rels": relationships([("officeDocument", "xl/workbook.bin")]),
        "xl/workbook.bin": book,
        "xl/_rels/workbook.bin.rels": relationships(
            [("worksheet", "worksheets/s.bin"), ("styles", "styles.bin")]
        ),
        "xl/styles.bin": styles,
        "xl/worksheets/s.bin": sheet,
        "xl/worksheets/_rels/s.bin.rels": relationships([("comments", "../c.bin")]),
        "xl/c.bin": record(635, struct.pack("<5I", 0, 1, 1, 1, 1))
        + record(637, b"\0" + string("Low")),
    }
    assert joined(zipped(parts)).text.split("\n\n") == [
        "# Stock",
        "Depot | Share\nNorth | 12.5%\nNorth | #DIV/0!",
        "Comment on B2 (North, 12.5%): Low",
    ]


def test_xls_has_its_formats_merges_dates_and_errors():
    def record(kind, form="", *values):
        return struct.pack(f"<HH{form}", kind, struct.calcsize(f"<{form}"), *values)

    def label(top, left, text):
        return record(0x204, f"4HB{len(text)}s", top, left, 0, len(text), 0, text)

    def workbook(sheet_start):
        styles = (record(0xE0, "3H14x", 0, code, 0) for code in (0, 10, 15))
        sheet = record(0x85, "I4B1s", sheet_start, 0, 0, 1, 0, b"S")
        return record(0x809, "2H12x", 0x600, 5) + b"".join(styles) + sheet + record(0x0A)

    sheet = record(0x809, "2H12x", 0x600, 0x10) + label(0, 0, b"Day") + label(0, 1, b"Share")
    sheet += record(0x203, "3Hd", 1, 0, 2, 45356) + record(0x203, "3Hd", 1, 1, 1, 0.125)
    sheet += record(0x205, "3H2B", 2, 1, 0, 7, 1) + record(0xE5, "5H", 1, 1, 2, 0, 0) + record(0x0A)
    data = compound_file({"Workbook": workbook(len(workbook(0))) + sheet})
    assert grids(data) == [[["Day", "Share"], ["5-Mar-24", "12.50%"], ["5-Mar-24", "#DIV/0!"]]]


def test_an_opendocument_sheet_padded_to_its_full_size():
    cells = '<table-cell><p>Ann</p></table-cell><table-cell number-columns-repeated="200"/><table-cell value="0.125"><annotation><p>Low</p></annotation><p>13%</p></table-cell>'
    padding = '<table-row number-rows-repeated="1048570"><table-cell number-columns-repeated="16384"/></table-row>'
    header = cells.replace("Ann", "Name").replace(
        ' value="0.125"><annotation><p>Low</p></annotation><p>13%', "><p>Share"
    )
    rows = f"<table-row>{header}</table-row><table-row>{cells}</table-row>{padding}"
    content = f'<d><body><spreadsheet><table name="S">{rows}</table></spreadsheet></body></d>'
    text, _, _, (table,) = joined(zipped({"content.xml": content}))
    assert text == "# S\n\nName | Share\nAnn | 13%\n\nComment on GT2 (Ann, 13%): Low"
    assert table.value(0, 1) == 0.125


def test_a_table_that_only_lays_a_page_out_is_none():
    inner = as_html([["Name", "Fee"], ["Ann", "5"]]).decode().removeprefix("<html>")
    page = f"<html><table><tr><td>Home<td><h1>Fees</h1><p>{'Word. ' * 200}{inner}</table>".encode()
    assert grids(page) == [[["Name", "Fee"], ["Ann", "5"]]] and "\n# Fees\n" in joined(page).text


def test_no_cell_is_lost_however_a_sheet_is_filled():
    for seed in range(500):
        rng = random.Random(seed)
        rows = [
            [
                Cell(text, None, *rng.choice([(1, 1)] * 9 + [(2, 1), (1, 2), (3, 2)]))
                for x in range(rng.choice([0, 1, 3, 3, 5]))
                for text in [rng.choice([f"w{y}w{x}", f"w{y}w{x}", "", " ", "12", "2024", "a:"])]
            ]
            for y in range(rng.randint(1, 9))
        ]
        text = join_blocks(sheet_blocks("S", rows, {})).text
        assert all(cell.text.strip() in text for row in rows for cell in row), seed
