"""PDF pages as a person sees them: tables, margins, headings and tick boxes."""

import io
import random
import textwrap

import pytest
from PIL import Image, ImageChops

from chatcore.documents.readers.pdf_picture import render
from files import grids, joined
from pdfs import Sheet, pdf_of, width_of

WORDS = ["quay", "rope", "tide", "ferry", "lamp", "harbour", "winter", "repair", "of", "deck"]


def prose(seed, count, width=100):
    rng = random.Random(seed)
    return textwrap.wrap(" ".join(rng.choices(WORDS, k=count * width)), width)[:count]


def random_table(rng):
    def figure():
        number = f"{rng.randrange(10 ** rng.randint(1, 6)) + 2100:,}"
        return rng.choice([number, number, f"({number})", f"{rng.random() * 99:.1f}%"])

    width = rng.randint(2, 5)
    rows = [["Item", *rng.sample(["North", "South", "Net total", "Cost", "Share"], width - 1)]]
    for index in range(rng.randint(3, 9)):
        label = " ".join(rng.choices(WORDS[:8], k=rng.choice([1, 2, 3, 9]))).capitalize()
        figures = [figure() for _ in range(width - 1)]
        if width > 2 and index and rng.random() < 0.3:
            figures[rng.randrange(width - 1)] = ""
        rows.append([label, *figures])
    return rows


def draw(sheet, rows, top, rules, align="right", order="rows", padding=5, anchor="top"):
    xs, ys, texts = [50, *range(200, 200 + 75 * len(rows[0]), 75)], [top], []
    for row in rows:
        label = textwrap.wrap(row[0], 28)
        texts += [
            (0, 54, ys[-1] + 9 + 11 * index, line, "left") for index, line in enumerate(label)
        ]
        y = ys[-1] + 9 + 11 * (len(label) - 1) * {"top": 0, "bottom": 1}[anchor]
        for column, cell in enumerate(row[1:], 1):
            x = xs[column] + {"left": 4, "centre": 37, "right": 71}[align]
            texts += [(column, x, y, cell, align)] if cell else []
        ys.append(ys[-1] + 11 * max(1, len(label)) + padding)
    for _, x, y, text, how in sorted(texts, key=lambda it: it[0]) if order == "columns" else texts:
        sheet.text(x, y, text, align=how)
    if rules == "cells":
        for left, right in zip(xs, xs[1:], strict=False):  # noqa: RUF007
            for upper, lower in zip(ys, ys[1:], strict=False):  # noqa: RUF007
                sheet.box(left, upper, right - left, lower - upper)
    elif rules == "thin boxes":
        for x in xs:
            sheet.box(x, top, 0.5, ys[-1] - top, "f")
        for y in ys:
            sheet.box(xs[0], y, xs[-1] - xs[0], 0.5, "f")
    elif rules == "across":
        sheet.grid([xs[0], xs[-1]], ys).operations[-len(ys) - 2 : -len(ys)] = []
    elif rules != "none":
        sheet.grid(xs, ys if rules == "grid" else [*ys[:2], ys[-1]])
    return ys[-1]


@pytest.mark.parametrize("rules", ["grid", "cells", "thin boxes", "header only", "across", "none"])
def test_any_table_comes_back_cell_for_cell(rules):
    for seed in range(40):
        rng = random.Random(seed)
        rows, sheet = random_table(rng), Sheet().lines(50, 100, before := prose(seed, 3))
        style = {
            "align": rng.choice(["left", "centre", "right"]),
            "order": rng.choice(["rows", "columns"]),
            "padding": rng.choice([1, 4, 9]),
            "anchor": rng.choice(["top", "bottom"]),
        }
        sheet.lines(50, draw(sheet, rows, 140, rules, **style) + 22, after := prose(seed + 1, 3))
        data = pdf_of(sheet)
        assert grids(data) == [rows], (seed, style)
        text, _, _, (table,) = joined(data)
        assert text.startswith("\n".join(before)) and text.endswith("\n".join(after))
        spans = zip(table.row_starts, table.row_ends, strict=True)
        assert [text[start:end] for start, end in spans] == [
            " | ".join(row).rstrip(" |") for row in rows[1:]
        ]


def test_prose_lists_and_columns_of_text_are_no_table():
    for seed in range(10):
        rng, sheet = random.Random(seed), Sheet()
        for left in (50, 320):
            for index, line in enumerate(prose(seed + left, 25, 52)):
                words, x = line.split(), left
                space = (240 - width_of("".join(words))) / (len(words) - 1)
                for word in words:  # It is justified.
                    sheet.text(x, 100 + 11 * index, word)
                    x += width_of(word) + space
        listed = Sheet()
        for index, line in enumerate(prose(seed, 8, 30)):
            marker = rng.choice(["•", f"{index}.", "(a)"])
            listed.text(50, 100 + 12 * index, marker).text(80, 100 + 12 * index, line)
        assert " | " not in joined(pdf_of(sheet, listed)).text


def test_a_table_in_one_column_leaves_the_other_alone():
    sheet = Sheet().lines(50, 100, left := prose(1, 20, 56))
    rows = [["Quay", "Boats"], ["North", "12"], ["South", "7"], ["East", "31"]]
    for index, (name, count) in enumerate(rows):
        sheet.text(330, 122 + 11 * index, name).text(550, 122 + 11 * index, count)
    assert grids(pdf_of(sheet)) == [rows]
    assert "\n".join(left) in joined(pdf_of(sheet)).text


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 700 60 cm", "-1 0 0 -1 612 792 cm"])
def test_a_statement_keeps_its_years_signs_and_brackets(turn):
    sheet = (
        Sheet()
        .text(50, 200, "Table 4: Income")
        .text(415, 220, "Year ended June 30,", align="centre")
    )
    rows = [
        ("Revenue:", []),
        ("Fares " + "." * 60, ["$ 12,400", "$ 11,050", "$ 9,876"]),
        ("Losses on boats sold, net of", []),
        ("insurance", ["(1,234)", "—", "(56)"]),
        ("Total", ["$ 11,166", "$ 11,050", "$ 9,820"]),
    ]
    for column, year in enumerate(("2025", "2024", "2023")):
        sheet.text(335 + 80 * column, 233, year, align="centre")
    for index, (label, figures) in enumerate(rows):
        sheet.text(50, y := 248 + 12 * index, label)
        for column, figure in enumerate(figures):
            sheet.text(365 + 80 * column, y, figure.lstrip("$ "), align="right")
            if "$" in figure:
                sheet.text(295 + 80 * column, y, "$")
    data = pdf_of(sheet, prefix=turn)
    assert grids(data) == [
        [
            ["", *(f"Year ended June 30, {year}" for year in (2025, 2024, 2023))],
            ["Revenue:", "", "", ""],
            ["Fares", "$12,400", "$11,050", "$9,876"],
            ["Losses on boats sold, net of insurance", "(1,234)", "—", "(56)"],
            ["Total", "$11,166", "$11,050", "$9,820"],
        ]
    ]
    (table,) = joined(data).tables
    assert (table.caption, table.value(2, 1), table.value(1, 3)) == ("Table 4: Income", -1234, 9876)


@pytest.mark.parametrize("is_ruled", [False, True])
@pytest.mark.parametrize("align", ["left", "centre"])
def test_a_header_on_two_levels(is_ruled, align):
    sheet, shift = Sheet(), {"left": 4, "centre": 40}[align]
    for x, name in ((150, "Summer"), (310, "Winter")):
        sheet.text(x + {"left": 4, "centre": 80}[align], 111, name, align=align)
    rows = [
        ["Route", "Out", "Back", "Out", "Back"],
        ["Isle", "12", "14", "3", "4"],
        ["Cape", "7", "8", "1", "2"],
    ]
    for index, row in enumerate(rows):
        for column, cell in enumerate(row):
            sheet.text(70 + 80 * column + shift, 127 + 16 * index, cell, align=align)
    if is_ruled:
        sheet.grid([70, 150, 310, 470], [100, 132, 148, 164]).grid(
            [150, 230, 310, 390, 470], [116, 164]
        )
    names = ["Route", "Summer Out", "Summer Back", "Winter Out", "Winter Back"]
    assert grids(pdf_of(sheet)) == [[names, *rows[1:]]]


def test_a_cell_merged_down_belongs_to_each_row():
    sheet = Sheet().grid([50, 150, 250, 350], [100, 116, 148]).path((150, 132), (350, 132))
    for x, y, text in [
        (54, 111, "Depot"),
        (154, 111, "Item"),
        (254, 111, "Count"),
        (54, 135, "North"),
    ]:
        sheet.text(x, y, text)
    sheet.text(154, 127, "Rope").text(254, 127, "4").text(154, 143, "Oar").text(254, 143, "9")
    assert grids(pdf_of(sheet))[0][1:] == [["North", "Rope", "4"], ["North", "Oar", "9"]]


@pytest.mark.parametrize("rules", ["grid", "none"])
@pytest.mark.parametrize("repeats_header", [False, True])
def test_a_table_goes_on_over_pages_and_past_their_margins(rules, repeats_header):
    header = ["Item", "Paid in", "Paid out"]
    rows = [[f"Entry {n}", f"{n}1.50" * (n < 4), f"{n}2.00"] for n in range(12)]
    sheets = [
        Sheet().text(50, 40, "Harbour accounts").text(300, 760, f"Page {n} of 3") for n in (1, 2, 3)
    ]
    for page, sheet in enumerate(sheets):
        shown = [header] * (repeats_header or not page) + rows[4 * page : 4 * page + 4]
        draw(sheet, shown, 80, rules)
    assert grids(pdf_of(*sheets)) == [[header, *rows]]
    text, places, _, (table,) = joined(pdf_of(*sheets))
    assert places[1][0] < table.row_starts[4] < places[2][0] < table.row_starts[8]
    assert text.count("Harbour accounts") == 1 and "Page" not in text


def test_the_next_pages_table_is_another_if_it_has_its_own_header():
    first, second = ([["Item", name], ["Rope", "12"], ["Oar", "7"]] for name in ("Cost", "Weight"))
    sheets = [Sheet(), Sheet()]
    draw(sheets[0], first, 600, "grid"), draw(sheets[1], second, 80, "grid")
    assert grids(pdf_of(*sheets)) == [first, second]


@pytest.mark.parametrize(
    "footer", ["{}", "- {} -", "Page {} of 4", "Ferry rules | {}", "{} Harbour Trust 2024"]
)
def test_a_sentence_and_a_word_cross_pages_whole(footer):
    sheets = []
    for number in range(1, 5):
        lines = [
            "bour before sunset.",
            *prose(number, 5),
            f"Boat {number} must be back in the har-",
        ]
        sheet = Sheet().text(300, 765, footer.format(number + 6)).lines(50, 100, lines)
        sheets.append(sheet.text(50, 40, "Left pages" if number % 2 else "Right pages"))
    text = " ".join(joined(pdf_of(*sheets)).text.split())
    assert all(f"Boat {n} must be back in the harbour before sunset." in text for n in (1, 2, 3))
    assert text.count("Left pages") == text.count("Right pages") == 1


def test_a_page_number_close_under_the_text_is_left_out_but_a_figure_there_is_not():
    def text_with(numbers):
        lines = [
            [f"The {word} nests here.", str(n)]
            for word, n in zip(["gull", "tern", "auk"], numbers, strict=True)
        ]
        sheets = (Sheet().lines(50, 200, prose(0, 3)).lines(50, 750, each) for each in lines)
        return joined(pdf_of(*sheets)).text

    assert "165" not in text_with([1650, 1651, 1652])
    assert text_with([1650, 1655, 1651]).count("165") == 3


def test_what_differs_from_page_to_page_is_no_running_line():
    lines = [
        (f"Invoice {7001 + n}", f"Step {n + 1}", f"Total due {40 + 3 * n}.00") for n in range(4)
    ]
    sheets = [
        Sheet().text(50, 30, a).text(50, 55, b).lines(50, 200, prose(0, 3)).text(50, 760, c)
        for a, b, c in lines
    ]
    text = joined(pdf_of(*sheets)).text
    assert all(line in text for page in lines for line in page)


def test_each_record_keeps_its_fields_though_they_repeat():
    pages = [
        [f"Invoice No. {n}", f"Customer: {name}", "Status: paid", f"Question {n} of the form"]
        for n, name in enumerate(["Ann", "Ann", "Bob"], 1)
    ]
    sheets = [
        Sheet().lines(50, 40, lines).text(50, 300, "Words.").text(50, 760, "500") for lines in pages
    ]
    assert joined(pdf_of(*sheets)).text.split("\n\n") == [
        "\n".join([*it, "Words.", "500"]) for it in pages
    ]


def test_a_figure_that_nearly_touches_the_next_columns_text():
    rows, sheet = (
        [
            ["Payee", "Amount", "Kind"],
            ["Ann Lee", "12.5", "Food"],
            ["Bob", "60", "Fuel oil"],
            ["Cy", "4", "Rent"],
        ],
        Sheet(),
    )
    for index, (name, amount, kind) in enumerate(rows):
        y = 200 + 12 * index
        sheet.text(50, y, name).text(200, y, amount, align="right").text(203, y, kind)
    assert grids(pdf_of(sheet)) == [rows]


def test_a_tall_row_that_the_pages_end_cuts_is_one_row():
    header, sheets = ["No", "Action"], [Sheet(), Sheet()]
    draw(sheets[0], [header, ["1", "Paint"], ["2", "Mend the"]], 700, "grid")
    draw(sheets[1], [header, ["", "gate"], ["3", "Sweep"]], 80, "grid")
    assert grids(pdf_of(*sheets)) == [
        [header, ["1", "Paint"], ["2", "Mend the gate"], ["3", "Sweep"]]
    ]


def test_symbols_that_are_stored_after_their_labels_stand_beside_them():
    sheet = Sheet().text(62, 100, "Yes").text(102, 100, "No").text(50, 130, "Other words")
    sheet.text(50, 100, "q", font="ZapfDingbats").text(90, 100, "q", font="ZapfDingbats")
    text = joined(pdf_of(sheet.path((91, 94), (96, 99)))).text
    assert text == "[not ticked] Yes [ticked] No\nOther words"


def test_headings_come_from_fonts_and_from_the_outline():
    sheet = Sheet().text(50, 100, "Ferry rules", size=16).lines(50, 125, [*prose(1, 3), "It ends."])
    sheet.text(50, 185, "Dogs", font="Helvetica-Bold").lines(
        50, 200, ["Keep them on a lead at all times, and"]
    )
    sheet.text(50, 211, "never let them near", font="Helvetica-Bold").text(50, 222, "the ramp.")
    second = (
        Sheet().text(50, 100, "2.1 Bicycles").lines(50, 115, ["Bicycles go free.", *prose(2, 3)])
    )
    text, places, headings, _ = joined(pdf_of(sheet, second, outline=[("Bicycles", 1)]))
    assert [title for _, title in headings] == ["Ferry rules", "Dogs", "2.1 Bicycles"]
    assert all(text.startswith(f"# {title}\n", start) for start, title in headings)
    assert [label for _, label, _ in places] == ["page 1", "page 2"]


def test_tick_boxes_that_are_drawn_or_typed():
    sheet = Sheet()
    for index, label in enumerate(["Crossed", "Empty", "Lettered", "Dingbat", "Checked"]):
        sheet.box(50, 92 + 20 * index, 9, 9).text(65, 100 + 20 * index, label)
    sheet.path((50, 92), (59, 101)).path((59, 92), (50, 101)).text(51.5, 140, "X")
    sheet.text(51, 160, "4", font="ZapfDingbats").path((51, 177), (54, 180), (58, 173))
    sheet.text(50, 220, "Insured?").box(100, 212, 9, 9).text(112, 220, "Yes")
    sheet.box(135, 212, 9, 9).box(137, 214, 5, 5, "f").text(147, 220, "No")
    sheet.text(50, 260, "q", font="ZapfDingbats").text(62, 260, "Typed")
    assert joined(pdf_of(sheet)).text.split("\n") == [
        "[ticked] Crossed",
        "[not ticked] Empty",
        "[ticked] Lettered",
        "[ticked] Dingbat",
        "[ticked] Checked",
        "Insured? [not ticked] Yes [ticked] No",
        "[not ticked] Typed",
    ]


def test_lam_alef_is_in_order_and_the_article_stays():
    pairs = "<41> <0645> <42> <06440627> <43> <0633> <44> <0644> <45> <0627>"
    mapping = f"begincmap 1 begincodespacerange <00> <ff> endcodespacerange 5 beginbfchar {pairs} endbfchar endcmap"
    data = pdf_of(
        Sheet().text(50, 100, "ABCDE", font="Arabic"),
        extra_font="/Arabic <</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 99 0 R>>",
    )
    stream = f"99 0 obj <</Length {len(mapping)}>>\nstream\n{mapping}\nendstream endobj\ntrailer"
    assert joined(data.replace(b"trailer", stream.encode())).text == "السلام"


def test_a_row_that_is_stored_by_column_is_highlighted_on_its_line():
    rows = [["Item", "In", "Out"], ["Rope", "5", "5"], ["Oar", "5", "7"], ["Lamp", "5", "5"]]
    draw(sheet := Sheet(), rows, 300, "grid", order="columns", padding=30)
    plain, marked = (
        Image.open(io.BytesIO(render(pdf_of(sheet), 1, "", quote)[0]))
        for quote in ("", "Oar | 5 | 7")
    )
    left, top, right, bottom = (
        each * 792 / plain.height for each in ImageChops.difference(plain, marked).getbbox()
    )
    assert left < 54 and right > 345 and 365 < top < bottom < 410


def scattered_page(rng, names):
    """Words and rules that fall on a coarse grid, so that they often look like a table."""
    others = [
        "$",
        "%",
        ")",
        "12",
        "(3)",
        "2024",
        "—",
        "•",
        "and",
        "Total",
        "1.",
        ".....",
        "Page 2",
        "x-",
    ]
    sheet, pitch = Sheet(), rng.choice([9, 12, 20])
    xs = sorted(rng.sample(range(40, 560, 10), rng.randint(1, 7)))
    top = rng.choice([30, 300, 600])
    for y in range(top, top + pitch * rng.randint(1, 9), pitch):
        for x in xs:
            if rng.random() < 0.75:
                name = f"w{len(names)}w"
                names += [name] if (is_named := rng.random() < 0.4) else []
                font, size = (
                    rng.choice(["Helvetica"] * 5 + ["Helvetica-Bold"]),
                    rng.choice([9] * 9 + [13]),
                )
                text = name if is_named else rng.choice(others)
                sheet.text(
                    x + rng.choice([0, 0, 3, 25]), y + rng.choice([0, 0, 0, 5]), text, size, font
                )
            if top == 300 or rng.random() < 0.2:
                sheet.box(x - 2, y - 9, rng.choice([9, 40, 90]), rng.choice([9, pitch, 2 * pitch]))
    return sheet


def test_no_word_is_lost_however_a_page_is_laid_out():
    for seed in range(150):
        rng, names = random.Random(seed), []
        sheets = [scattered_page(rng, names).text(50, 280, "Text") for _ in range(2)]
        text = joined(pdf_of(*sheets)).text
        assert [name for name in names if name not in text] == [], seed
