"""EML and MHTML: the headers that a mail program shows, the body, and the attachments."""

from __future__ import annotations

import email
import email.policy
import re
from collections.abc import Iterator
from email.message import EmailMessage
from functools import partial

from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.documents.readers.bundle import Bundle, Member
from chatcore.documents.readers.html import declared_text, html_blocks
from chatcore.documents.readers.plain_text import decode_text
from chatcore.errors import DocumentError
from chatcore.text import one_line

_SHOWN = ("From", "To", "Cc", "Date", "Subject")
_HEADERS = re.compile(rb"(?:From .*\n)?(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++\r?\n")
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature")


def is_mail(suffix: str, data: bytes) -> bool:
    """A memo may begin with From and To as well, but has none of the headers that programs add."""
    if not (found := _HEADERS.match(data.removeprefix(b"\xef\xbb\xbf").lstrip()[:200_000])):
        return False
    names = set(re.findall(rb"(?m)^([\w-]+):", found[0].lower()))
    is_sent = b"from" in names and bool(names & {b"received", b"message-id", b"content-type"})
    return suffix in (".eml", ".mht", ".mhtml") or b"mime-version" in names or is_sent


def read_mail(data: bytes, bundle: Bundle) -> Extraction:
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    message = email.message_from_bytes(data, policy=email.policy.default)
    if message.get_content_subtype() in ("encrypted", "pkcs7-mime", "x-pkcs7-mime"):
        raise DocumentError("the mail is sealed with S/MIME or PGP. Save its text from your mail.")
    blocks: list[Block] = []
    members: list[Member] = []
    for part in _shown_parts(message):
        name, kind = part.get_filename(), part.get_content_type()
        if kind in ("text/plain", "text/html") and not (name or part.is_attachment()):
            blocks += _body(part)
        elif kind not in _SIGNATURES and (part.is_attachment() or not _is_decoration(part)):
            members.append((one_line(name or f"part {len(members) + 1}"), partial(_bytes, part)))
    # A saved page has the headers of a mail, but nobody sent it.
    is_page = message.get_content_type() == "multipart/related" and "@" not in message.get(
        "From", ""
    )
    headers = {} if is_page else {name: str(message.get(name, "")) for name in _SHOWN}
    return mail_of(headers, blocks, members, bundle)


def mail_of(
    headers: dict[str, str], body: list[Block], attachments: list[Member], bundle: Bundle
) -> Extraction:
    lines = [f"{name}: {one_line(value)}" for name, value in headers.items() if value.strip()]
    attached = bundle.read(attachments, "Attachment: {}")
    return Extraction([Block("\n".join(lines)), *body, *attached.blocks], attached.warning)


def _shown_parts(part: EmailMessage) -> Iterator[EmailMessage]:
    if part.get_content_maintype() != "multipart":
        yield part
        return
    children = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
    if part.get_content_subtype() == "alternative":
        # The richest form comes last, and only that keeps a table's columns.
        children = [each for each in children if _has_text(each)][-1:] or children
    elif part.get_content_subtype() == "related":
        # The other parts are the first one's pictures and style sheets, or its frames.
        children[1:] = [
            each
            for each in children[1:]
            if each.is_attachment()
            or each.get_content_type() == "text/html"
            or (each.get_filename() and each.get_content_maintype() != "image")
        ]
    for child in children:
        yield from _shown_parts(child)


def _body(part: EmailMessage) -> list[Block]:
    text = _text(part)
    return html_blocks(text) if part.get_content_subtype() == "html" else [Block(text)]


def _has_text(part: EmailMessage) -> bool:
    body = part.get_body(("html", "plain"))
    return isinstance(body, EmailMessage) and any(block.text.strip() for block in _body(body))


def _is_decoration(part: EmailMessage) -> bool:
    return part.get_content_maintype() == "image" and "Content-ID" in part


def _bytes(part: EmailMessage) -> bytes:
    if part.is_multipart():  # It is a forwarded mail.
        return b"MIME-Version: 1.0\n" + bytes(part.get_payload(0))  # type: ignore[arg-type]
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _text(part: EmailMessage) -> str:
    data = _bytes(part)
    try:
        text = data.decode(part.get_content_charset("ascii"))
    except (LookupError, ValueError):  # Mail often names no encoding, or a wrong one.
        text = declared_text(data) or (decode_text(data) or ("",))[0]
    if str(part.get_param("format")).lower() == "flowed":
        text = re.sub(r"(?<!^--) \r?\n", "" if part.get_param("delsp") else " ", text, flags=re.M)
    return text
