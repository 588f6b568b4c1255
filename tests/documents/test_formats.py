"""Each kind of file, read in this process. test_reading_files.py covers the worker."""

import datetime

import docx
import openpyxl
import pptx
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI

from chatcore.documents import limits
from chatcore.documents.grids import xlsx
from chatcore.errors import DocumentError
from files import joined, saved, word_file, zipped


def read(data, name="unknown.bin"):
    """The text, and its places' labels by the text that each begins with."""
    text, places, _, _ = joined(data, name)
    return text, {label: text[start:].partition("\n")[0] for start, label, _ in places}


def run(text):
    return f"<r><t>{text}</t></r>"


def paragraph(text):
    return f"<p>{run(text)}</p>"


def test_word_headings_lists_and_tables():
    document = docx.Document()
    document.add_heading("Ferries", 1)
    for style in ("List Number", "List Number", "List Bullet"):
        document.add_paragraph("Item", style)
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Merged"
    table.cell(1, 0).text, table.cell(1, 2).text = "North", "7"
    assert read(saved(document)) == (
        "# Ferries\n\n1. Item\n2. Item\n- Item\nMerged\nNorth | 7",
        {"Ferries": "# Ferries"},
    )


def test_word_changes_notes_boxes_and_margins_stand_once():
    box = f"<txbxContent>{paragraph('Boxed')}</txbxContent>"
    body = (
        f"<p>{run('A ')}<del><r><delText>frog</delText></r></del><ins>{run('fox')}</ins>"
        f"<moveFrom>{run('Moved')}</moveFrom><r><rPr><vanish/></rPr><t>hidden</t></r>"
        '<r><instrText>PAGE</instrText><footnoteReference id="2"/><commentReference id="0"/></r>'
        f"<r><AlternateContent><Choice>{box}</Choice><Fallback>{box}</Fallback></AlternateContent></r></p>"
        f"<tbl><tr><trPr><del/></trPr><tc>{paragraph('Deleted row')}</tc></tr></tbl>"
        f"<sdt><sdtContent><p><moveTo>{run('Moved')}</moveTo></p></sdtContent></sdt>"
    )
    data = word_file(
        body,
        footnotes=f'<footnote id="2">{paragraph("A note.")}</footnote>',
        comments=f'<comment id="0">{paragraph("Why?")}</comment>',
        header=paragraph("Top"),
        header2=paragraph("Top"),
        footer=paragraph("Bottom"),
    )
    assert read(data)[0].split("\n\n") == [
        "Top",
        "A fox",
        "Footnote: A note.",
        "Comment: Why?",
        "Boxed",
        "Moved",
        "Bottom",
    ]


def test_powers_and_spanning_cells_keep_their_meaning():
    power = f'<p>{run("10")}<r><rPr><vertAlign val="superscript"/></rPr><t>3</t></r></p>'
    cells = f'<tbl><tr><tc><tcPr><gridSpan val="2"/></tcPr>{paragraph("A")}</tc><tc>{power}</tc></tr></tbl>'
    assert read(word_file(cells))[0] == "A | 10^3"
    page = b"<html>10<sup>-3</sup> 1<sup>st</sup><table><tr><td rowspan=2>A<td>B<tr><td>C<tr><td colspan=2>D<td>E</table><ol start=3><li>x"
    assert read(page)[0] == "10^-3 1st\n\nA | B\nA | C\nD |  | E\n\n3. x"


def test_word_clauses_have_their_numbers():
    levels = '<lvl><numFmt val="upperRoman"/><lvlText val="%1."/><start val="4"/></lvl><lvl><numFmt val="lowerLetter"/><lvlText val="%1(%2)"/></lvl>'
    numbering = f'<abstractNum abstractNumId="0">{levels}</abstractNum><num numId="1"><abstractNumId val="0"/></num>'
    body = "".join(
        f'<p><pPr><numPr><ilvl val="{n}"/><numId val="1"/></numPr></pPr>{run("x")}</p>'
        for n in (0, 1, 1, 0, 1)
    )
    assert read(word_file(body, numbering=numbering))[0] == "IV. x\nIV(a) x\nIV(b) x\nV. x\nV(a) x"


def test_slides_with_groups_tables_charts_and_notes():
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Crossings"
    slide.shapes.add_table(1, 2, 0, 900, 9, 9).table.cell(0, 1).text = "Cell"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 5, 9, 9).text = "Grouped"
    chart = CategoryChartData()
    chart.categories = ["May", "June"]
    chart.add_series("Riders", [3, 4])
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 9000, 9, 9, chart)
    slide.notes_slide.notes_text_frame.text = "Speak up."
    assert read(saved(deck)) == (
        "Crossings\n\nGrouped\n\nCell\n\nRiders | May: 3 | June: 4\n\nNotes: Speak up.",
        {"slide 2": "Crossings"},
    )


def test_sheets_under_any_name():
    book = openpyxl.Workbook()
    book.active.append(["Quay", None, 5, 0.1 + 0.2, datetime.datetime(2024, 1, 2), "a\nb"])
    book.create_sheet("Empty")
    book.create_sheet("Fares")["C9"] = 1234567890123
    assert read(saved(book), "renamed.txt") == (
        "# Sheet\n\nQuay | 5 | 0.3 | 2024-01-02 0:00:00 | a b\n\n# Fares\n\n1234567890123",
        {"sheet Sheet": "# Sheet", "sheet Fares": "# Fares"},
    )


def test_opendocument_text():
    body = (
        "<tracked-changes><p>Deleted</p></tracked-changes><h>Tides</h>"
        "<p>High<s/>water<note><note-citation>i</note-citation><note-body><p>At noon.</p></note-body></note>"
        "<frame><text-box><p>Framed</p></text-box></frame> today</p>"
        '<table><table-row><table-cell number-columns-repeated="2"><p>0</p></table-cell></table-row></table>'
    )
    data = zipped({"content.xml": f"<document><body><text>{body}</text></body></document>"})
    assert read(data)[0].split("\n\n") == [
        "# Tides",
        "High water today",
        "Footnote: At noon.",
        "Framed",
        "0 | 0",
    ]


EPUB = {
    "META-INF/container.xml": '<container><rootfile full-path="book/a.opf"/></container>',
    "book/a.opf": '<package><item id="a" href="one%20two.xhtml"/><item id="b" href="b.xhtml"/><itemref idref="b"/><itemref idref="a"/></package>',
    "book/one two.xhtml": "<html><head><title/></head><body><p>Last</p></body></html>",
    "book/b.xhtml": "<html><body><h1>First</h1></body></html>",
}


def test_an_epub_in_its_reading_order():
    assert read(zipped(EPUB)) == ("# First\n\nLast", {"First": "# First"})


def test_html_as_a_reader_sees_it():
    page = (
        '<!-- saved --><!DOCTYPE html><meta charset="windows-1251"><title>Паром</title><nav>Menu</nav>'
        "<script>code()</script><p hidden>No</p><h2>Fa<b>res</b></h2>One\n  line<br>two &amp; <i>so</i>"
        "<ol><li>a<li>b</ol><table><tr><th>x<td><p>y</table><pre>  kept\n   so</pre>"
    )
    text, places = read(page.encode("cp1251"))
    assert text == "# Паром\n\n# Fares\n\nOne line\ntwo & so\n\n1. a\n2. b\nx | y\n\n  kept\n   so"
    assert list(places) == ["Паром", "Fares"]


@pytest.mark.parametrize(("name", "places"), [("a.md", ["One", "Two"]), ("a.py", [])])
def test_markdown_and_code_stay_as_written(name, places):
    text = "# One\n\n<b>List<int></b>\n\n```\na\n\n# Code\n```\n\nTwo\n===\n\n\n  x"
    assert (read(text.encode(), name)[0], list(read(text.encode(), name)[1])) == (text, places)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({"a": "0" * 200_001}), "unpacked, it is larger than the limit of 200 kB"),
        (b"<html>" + b"<div>" * 102, "nested deeper than the limit of 100"),
        (zipped({"content.xml": "", "META-INF/manifest.xml": "encryption-data"}), "encrypted"),
        (
            zipped(
                EPUB | {"META-INF/encryption.xml": '<a><CipherReference URI="book/b.xhtml"/></a>'}
            ),
            "DRM",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(monkeypatch, data, cause):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 200_000)
    monkeypatch.setattr(limits, "MAX_HTML_DEPTH", 100)
    with pytest.raises(DocumentError, match=cause):
        read(data)


@pytest.mark.parametrize("gap", ["\n\n\n", "  \n\n", "\n \t\n", " \r\n \r\n"])
def test_a_heading_is_found_after_any_empty_lines(gap):
    assert read(f"# Ferry{gap}## Dogs\nNone".encode(), "a.md") == (
        "# Ferry\n\n## Dogs\nNone",
        {"Ferry": "# Ferry", "Dogs": "## Dogs"},
    )


def test_a_table_away_from_the_corner_and_a_stray_cell_far_from_it(monkeypatch):
    book = openpyxl.Workbook()
    book.active["C2"], book.active["D2"], book.active["C9000"] = "Quay", 0, "Late"
    assert read(saved(book))[0] == "# Sheet\n\nQuay | 0\nLate"
    book.active["XFD1048576"] = "Stray"
    assert read(saved(book))[0].endswith("Stray")
    monkeypatch.setattr(limits, "MAX_SHEET_CELLS", 10_000)
    # A sheet that understates its size is refused as it is read.
    with monkeypatch.context() as patch:
        patch.setattr(xlsx.Sheet, "is_larger_than", lambda *_: False)
        with pytest.raises(DocumentError, match=r"Sheet spans .* 10,000 cells.*stray"):
            read(saved(book))
    monkeypatch.setattr(xlsx, "cell_of", lambda *_: pytest.fail("The refusal comes too late."))
    with pytest.raises(DocumentError, match=r"Sheet spans .* 10,000 cells.*stray"):
        read(saved(book))


def test_xml_nesting_at_and_over_the_limit():
    def nested(depth):
        wrappers = depth - 5  # document, body, p, r and t
        return word_file(f"{'<sdt>' * wrappers}<p><r><t>Heron</t></r></p>{'</sdt>' * wrappers}")

    assert read(nested(256))[0] == "Heron"
    with pytest.raises(DocumentError, match="nested deeper than the limit of 256"):
        read(nested(257))


def test_an_entity_cannot_bring_in_another_file(tmp_path):
    (secret := tmp_path / "secret").write_text("SECRET")
    content = (
        f'<!DOCTYPE d [<!ENTITY e SYSTEM "{secret.as_uri()}">]><d><body><p>a&e;b</p></body></d>'
    )
    assert read(zipped({"content.xml": content}))[0] == "ab"


def test_preformatted_html_keeps_its_line_breaks_and_hides_what_is_unseen():
    page = b"<html><pre>a = 1<br>  <b>b</b> = 2<span hidden>Copy</span><script>x()</script></pre>"
    assert read(page)[0] == "a = 1\n  b = 2"


def test_a_markdown_heading_keeps_a_sharp_and_a_fence_ends_only_with_its_like():
    text = "# Learning C#\n\n````\n```\n\n# Code\n~~~~\n\n# More\n````\n\n## **Next** ##"
    assert list(read(text.encode(), "a.md")[1]) == ["Learning C#", "Next"]


def test_a_power_may_be_written_in_several_runs():
    def power(*parts):
        marked = '<r><rPr><vertAlign val="superscript"/></rPr><t>{}</t></r>'.format
        return f"<p>{run('10')}{''.join(map(marked, parts))}{run(' m')}</p>"

    assert read(word_file(power("1", "2") + power("-", "3")))[0] == "10^12 m\n\n10^-3 m"


def test_empty_opendocument_lists_may_nest_deeply():
    lists = f"{'<list><list-item>' * 60}{'</list-item></list>' * 60}"
    assert read(zipped({"content.xml": f"<d><body>{lists}<p>Heron</p></body></d>"}))[0] == "Heron"


def math(kind, **parts):
    inside = "".join(
        f"<{name}>{xml if '<' in xml else run(xml)}</{name}>" for name, xml in parts.items()
    )
    return f"<{kind}>{inside}</{kind}>"


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (run("2") + math("f", num="3", den="8"), "2 3/8"),
        (math("f", num="a+b", den="2c"), "(a+b)/(2c)"),
        (math("sSup", e="10", sup="-4") + run("+") + math("sSub", e="x", sub="1"), "10^(-4)+x_1"),
        (math("rad", e="x+1") + run("=") + math("rad", deg="3", e="8"), "√(x+1)=8^(1/3)"),
        (math("sSup", e=math("d", e="a-b"), sup="2"), "(a-b)^2"),
        (math("nary", naryPr='<chr val="∑"/>', sub="i=1", sup="n", e="i"), "∑_(i=1)^n i"),
        (math("func", fName="sin", e="x"), "sin(x)"),
    ],
)
def test_an_equation_keeps_its_meaning(xml, text):
    assert read(word_file(f"<p>{run('So ')}<oMath>{xml}</oMath></p>"))[0] == f"So {text}"


def test_tick_boxes_in_word_and_html():
    field = "<r><fldChar><ffData><checkBox><default val='0'/>{}</checkBox></ffData></fldChar></r>".format
    boxes = [
        run("☒ "),
        run("☐"),
        field("<checked/>"),
        field(""),
        '<r><sym font="Wingdings" char="F0FE"/></r>',
    ]
    text = read(word_file("".join(f"<p>{box}{run('Yes')}</p>" for box in boxes)))[0]
    assert text.split("\n\n") == ["[ticked] Yes", "[not ticked] Yes"] * 2 + ["[ticked] Yes"]
    page = b"<html><input type=checkbox checked>A <input type=radio>B"
    assert read(page)[0] == "[ticked] A [not ticked] B"


def test_old_and_modern_comments_on_a_slide():
    deck = pptx.Presentation()
    part = deck.slides.add_slide(deck.slide_layouts[6]).part
    body = "<txBody><p><r><t>{}</t></r></p></txBody>".format
    modern = f"<replyLst><reply>{body('Done')}</reply></replyLst>{body('Fix the fare')}"
    for number, xml in enumerate(["<text>Too long</text>", modern]):
        blob = f"<cmLst><cm>{xml}</cm></cmLst>".encode()
        comments = Part(PackURI(f"/ppt/comments/{number}.xml"), "text/xml", part.package, blob)
        part.relate_to(comments, "http://example.org/comments")
    assert read(saved(deck))[0] == "Comment: Too long\n\nComment: Fix the fare\n\nComment: Done"
