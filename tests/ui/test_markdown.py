import pytest
from selectolax.lexbor import LexborHTMLParser

from chatcore.library.citations import Citation, CitedEvidence
from chatcore.retrieval.passages import Passage
from chatcore_ui.web.markdown import render_markdown
from chatcore_ui.web.sources import with_citations


def parsed(text):
    return LexborHTMLParser(render_markdown(text, is_final=True))


@pytest.mark.parametrize(
    ("text", "display"),
    [
        ("So $x^2$.", "inline"),
        (r"So \(x^2\).", "inline"),
        ("$$\nx^2\n$$", "block"),
        (r"So \begin{aligned} y &= x^2 \\ z &= 1 \end{aligned}", "block"),
        ("$$\n\\begin{aligned}\ny &= x^2\n\\end{aligned}\n$$", "block"),
        ("So:\n\\[\nx^2\n\\]", "block"),
    ],
)
def test_maths(text, display):
    assert parsed(text).css_first(f'math[display="{display}"] msup').text() == "x2"


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "List<int> <b>x</b>",
        "To <a@example.com>",
        "From $5-$10",
        "5$ and 6$",
        "2*3*4 = 24",
        "a*b*c and (1+2)*3*(4)",
        "2**3 + 4**2",
        "Set $HOME and $PATH",
    ],
)
def test_text_stays_text(text):
    assert parsed(text).body.text().strip() == text


@pytest.mark.parametrize(
    "text",
    [
        r"$\text{<img src=x onerror=f()>}$",
        r"$\text{&lt;img src=x&gt;}$",
        r"$\href{javascript:f()}{x}$",
        r"$\style{position:fixed}{x} \color{\" onclick=f()}{y}$",
        r"$\frac{<img src=x>$",
        "$" + "{" * 1400 + "x" + "}" * 1400 + "$",
        "```<img src=x>\n<img src=x>\n```",
        "```html\n<img src=x>\n```",
        "[a](javascript:f()) ![b](x.png)",
    ],
)
def test_nothing_that_a_model_writes_becomes_markup(text):
    assert parsed(text).css("img, [onclick], [style], [href^=javascript], math [href]") == []


def test_aligned_lines_make_rows_and_emphasis_still_works():
    page = parsed(
        r"\begin{aligned} y &= 2 \\ z &= 1 \end{aligned} **2*3** *so* **A**nswer 是**好**的"
    )
    assert [row.text() for row in page.css("mtr")] == ["y=2", "z=1"]
    assert [each.text() for each in page.css("strong, em")] == ["2*3", "so", "A", "好"]


def test_code_is_coloured_and_kept_as_it_is():
    page = parsed("```python\n\ndef f():\n\treturn 'x' < 1\n```")
    assert (page.css_first("code .k").text(), page.css_first("code").text()) == (
        "def",
        "\ndef f():\n\treturn 'x' < 1\n",
    )


def test_a_citation_follows_its_sentence_and_never_enters_a_tag():
    source = Citation(Passage("a" * 32, 0, 5), '<b>"x".txt', "line 1", 0, "Heron")
    answer = "It is **grey.** See [it](http://a.example/b.) | c"
    marks = [(answer.index(" See"), 1), (answer.index(")"), 1)]
    cited = CitedEvidence("", [], "Sources", [source], [], [], marks)
    html = with_citations(lambda text: render_markdown(text, True), answer, cited)
    assert '<strong>grey.</strong><sup class="citation"' in html and html.count("<sup") == 1
    assert "<b>" not in html
