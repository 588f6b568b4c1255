"""A model's Markdown, code and maths as HTML. Nothing that it wrote becomes markup of its own."""

from __future__ import annotations

import contextlib
import html
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from chatcore_ui.web.elements import button, icon_button

_MAX_FORMULA_CHARACTERS = 3000
_MAX_COLOURED_CHARACTERS = 20_000
_BRACKETS = re.compile(r"\\\((.{1,3000}?)\\\)|\\\[(.{1,3000}?)\\\]", re.DOTALL)
_ENVIRONMENT = re.compile(r"\\begin\{(\w+\*?)\}.{1,3000}?\\end\{\1\}", re.DOTALL)
_ALIGNED = re.compile(r"(\\(?:begin|end))\{(?:aligned|align|gathered|gather\*?|eqnarray\*?)\}")
_EQUATION = re.compile(r"\\(?:begin|end)\{equation\*?\}")
# Stars between two operands multiply. Chinese has no spaces, so its emphasis must not count.
_PRODUCT = re.compile(r"(?<=[A-Za-z0-9)\]])\*{1,2}(?=[A-Za-z0-9(])")
# Only these attributes pass, since LaTeX can set links and styles too.
_MATH_ATTRIBUTE = re.compile(
    "display(style)?|mathvariant|stretchy|fence|form|accent(under)?|linethickness|movablelimits"
    "|largeop|columnalign|scriptlevel|m(in|ax)size|[lr]space|width"
)


def render_markdown(text: str, is_final: bool) -> str:
    """Code is coloured only once the text is final, since that takes long."""
    return _MARKDOWN.render(text, {"is_final": is_final})


def _formula(source: str, is_block: bool) -> str:
    with contextlib.suppress(Exception):  # The converter's errors have no common base.
        if len(source) <= _MAX_FORMULA_CHARACTERS:
            # The converter knows only this name for lines that are aligned and not numbered.
            known = _ALIGNED.sub(r"\1{align*}", _EQUATION.sub("", source))
            return _mathml(convert_to_element(known, display="block" if is_block else "inline"))
    return f"<code>{html.escape(source)}</code>"


def _mathml(element: Element) -> str:
    """The converter's own serialiser would undo all escaping."""
    tag = element.tag if re.fullmatch("m[a-z]+|none", element.tag) else "mrow"
    attributes = "".join(
        f' {name}="{html.escape(value)}"'
        for name, value in element.items()
        if _MATH_ATTRIBUTE.fullmatch(name)
    )
    text = html.escape(html.unescape(element.text or ""))
    return f"<{tag}{attributes}>{text}{''.join(map(_mathml, element))}</{tag}>"


def _parse_brackets(state: StateInline, is_silent: bool) -> bool:
    """Parse LaTeX's brackets, whose plugin finds a displayed formula only at a paragraph's start."""
    found = _BRACKETS.match(state.src, state.pos, state.posMax)
    if found and not is_silent:
        kind = "math_inline" if found[1] else "math_inline_double"
        state.push(kind, "math", 0).content = found[1] or found[2]
    state.pos = found.end() if found else state.pos
    return found is not None


def _parse_environment(state: StateInline, is_silent: bool) -> bool:
    """Models often write an environment with no dollars around it."""
    found = _ENVIRONMENT.match(state.src, state.pos, state.posMax)
    if found and not is_silent:
        state.push("math_inline_double", "math", 0).content = found[0]
    state.pos = found.end() if found else state.pos
    return found is not None


def _parse_product(state: StateInline, is_silent: bool) -> bool:
    """Keep the stars of `2*3*4` as text, but let those of `**A**nswer` close their emphasis."""
    found = _PRODUCT.match(state.src, state.pos, state.posMax)
    if not found or re.search(
        r"(?:^|\s)\*+[^\W\d]{1,3}$", state.src[max(0, state.pos - 7) : state.pos]
    ):
        return False
    state.pending += "" if is_silent else found[0]
    state.pos = found.end()
    return True


def _render_code(
    _: object, tokens: Sequence[Token], index: int, __: object, env: dict[str, bool]
) -> str:
    code, language = tokens[index].content, tokens[index].info.strip().partition(" ")[0]
    body = html.escape(code)
    if env["is_final"] and len(code) <= _MAX_COLOURED_CHARACTERS:
        with contextlib.suppress(ClassNotFound):
            lexer = get_lexer_by_name(language, stripnl=False)
            body = highlight(code, lexer, HtmlFormatter(nowrap=True))
    bar = f"<span>{html.escape(language)}</span>{icon_button('copy-code', 'copy', 'Copy the code')}"
    text = f'<pre tabindex="0"><code>{body}</code></pre>'
    return f'<div class="code"><div class="bar">{bar}</div>{text}</div>'


def _open_table(*_: object) -> str:
    return '<div class="table"><div class="grid" tabindex="0"><table>'


def _close_table(*_: object) -> str:
    return f"</table></div>{button('download-table', 'Download as CSV', 'small')}</div>"


def _render_math(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    return _formula(tokens[index].content.strip(), tokens[index].type != "math_inline")


def _render_link(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    address = html.escape(str(tokens[index].attrs["href"]))
    return f'<a href="{address}" title="{address}" target="_blank" rel="noopener noreferrer">'


# No images: showing one would make a request to an address that the model chose.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["image", "autolink"])
# These options keep "$5 and $10" as text.
_MARKDOWN.use(
    dollarmath_plugin, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True
)
_MARKDOWN.inline.ruler.before("escape", "math_brackets", _parse_brackets)
_MARKDOWN.inline.ruler.before("escape", "math_environment", _parse_environment)
_MARKDOWN.inline.ruler.before("emphasis", "product", _parse_product)
_MARKDOWN.add_render_rule("table_open", _open_table)
_MARKDOWN.add_render_rule("table_close", _close_table)
_MARKDOWN.add_render_rule("link_open", _render_link)
for _kind in ("fence", "code_block"):
    _MARKDOWN.add_render_rule(_kind, _render_code)
for _kind in ("math_inline", "math_inline_double", "math_block"):
    _MARKDOWN.add_render_rule(_kind, _render_math)
