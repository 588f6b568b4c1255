"""Writes the equations of Word and PowerPoint (OMML) on one line, as people type them."""

from __future__ import annotations

import re

from chatcore.documents.readers.archive import Element, attribute, find, tag


def linear(element: Element | None) -> str:
    if element is None or tag(element) == "del" or tag(element).endswith("Pr"):
        return ""
    name = tag(element)

    def part(child: str) -> str:
        return linear(find(element, child))

    def parts(child: str) -> list[str]:
        return [linear(each) for each in element if tag(each) == child]

    def setting(key: str, default: str) -> str:
        return attribute(find(element, f"{name}Pr", key), "val", default)

    def scripts() -> str:
        pairs = (("_", part("sub")), ("^", part("sup")))
        return "".join(mark + _grouped(text) for mark, text in pairs if text)

    match name:
        case "t":
            return element.text or ""
        case "f" if setting("type", "") == "noBar":
            return f"{part('num')} choose {part('den')}"
        case "f":
            return f"{_grouped(part('num'))}/{_grouped(part('den'))}"
        case "sSup" | "sSub" | "sSubSup":
            return _grouped(part("e")) + scripts()
        case "sPre":
            return f"{scripts()} {part('e')}"
        case "rad":
            inside, degree = _grouped(part("e")), _grouped(part("deg"))
            return f"{inside}^(1/{degree})" if degree else f"√{inside}"
        case "d":
            inside = setting("sepChr", "|").join(parts("e"))
            return setting("begChr", "(") + inside + setting("endChr", ")")
        case "nary":
            return f"{setting('chr', '∫')}{scripts()} {part('e')}"
        case "func":
            argument = part("e")
            return part("fName") + (argument if argument.startswith("(") else f"({argument})")
        case "limLow" | "limUpp":
            return part("e") + ("_" if name == "limLow" else "^") + _grouped(part("lim"))
        case "acc" | "bar":
            return _grouped(part("e")) + setting("chr", "\u0302" if name == "acc" else "\u0305")
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(filter(None, map(linear, element)))
        case "mr":
            return ", ".join(parts("e"))
    text, was_built = "", False
    for child in element:
        piece, is_built = linear(child), tag(child) != "r"
        # Two and a half must not read as 21/2, nor x squared times 3 as x^23.
        is_glued = (is_built or was_built) and text[-1:].isalnum() and piece[:1].isalnum()
        text += f" {piece}" if is_glued else piece
        was_built = is_built if piece else was_built
    return text


def _grouped(text: str) -> str:
    text = text.strip()
    is_one_thing = re.fullmatch(r"[\d.,]+|[^\W\d]+|.?|\([^()]*\)", text)
    return text if is_one_thing else f"({text})"
