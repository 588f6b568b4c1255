"""Outlook's MSG files, which read as other mail does."""

from __future__ import annotations

from functools import partial

from olefile import OleFileIO
from oxmsg import Message
from oxmsg.attachment import Attachment
from oxmsg.recipient import Recipient
from oxmsg.storage import Storage, Stream

from chatcore.documents.readers.blocks import Block, Extraction
from chatcore.documents.readers.bundle import Bundle, Member
from chatcore.documents.readers.html import html_blocks
from chatcore.documents.readers.mail import mail_of
from chatcore.errors import DocumentError

# These are properties' ids in MS-OXPROPS.
_DISPLAY_NAME, _RECIPIENT_TYPE, _CONTENT_ID, _SHORT_NAME = 0x3001, 0x0C15, 0x3712, 0x3704
_EMBEDDED_HEADER_BYTES = 24
_COPIED = 2
_PROPERTIES, _EMBEDDED = "__properties_version1.0", "__substg1.0_3701000D"


def read_msg(ole: OleFileIO, bundle: Bundle) -> Extraction:
    return _read(Storage.from_ole(ole), bundle)


def _read(storage: Storage, bundle: Bundle) -> Extraction:
    message = Message(storage)
    headers = {"From": message.sender or "", "To": "", "Cc": ""}
    for each in message.recipients:
        kind = "Cc" if each.properties.int_prop_value(_RECIPIENT_TYPE) == _COPIED else "To"
        person = each.name if each.name == each.email_address else _address(each)
        headers[kind] = ", ".join(filter(None, [headers[kind], person]))
    sent = message.sent_date
    headers |= {"Date": f"{sent:%Y-%m-%d %H:%M} UTC" if sent else "", "Subject": message.subject}
    html, text = _html(message), message.body
    body = html_blocks(html, has_title=False) if html else [Block(text or "")]
    members: list[Member] = []
    warnings = [] if html or text is not None else ["Its body is in a form that is not read."]
    for part in storage.iter_attachment_storages():
        attachment = Attachment(part)
        named = map(attachment.properties.str_prop_value, (_DISPLAY_NAME, _SHORT_NAME))
        name = attachment.file_name or next(filter(None, named), "attachment")
        key = attachment.properties.str_prop_value(_CONTENT_ID)
        if inner := next(filter(_is_message, part.storages), None):
            found = _read(_as_root(inner), bundle)
            body += [Block(f"Attachment: {name}", "heading", name), *found.blocks]
            warnings.append(found.warning)
        elif not (key and f"cid:{key}" in html):  # That would be a picture in the body.
            members.append((name, partial(_content, attachment)))
    found = mail_of(headers, body, members, bundle)
    return found._replace(warning=" ".join(filter(None, [*warnings, found.warning])))


def _address(recipient: Recipient) -> str:
    return f"{recipient.name} <{recipient.email_address}>".removesuffix(" <>").strip()


def _html(message: Message) -> str:
    try:
        return message.html_body or ""
    except (UnicodeError, LookupError):  # It names a wrong encoding, so the plain body serves.
        return ""


def _is_message(storage: Storage) -> bool:
    return storage.name == _EMBEDDED and any(each.name == _PROPERTIES for each in storage.streams)


def _as_root(inner: Storage) -> Storage:
    """An attached message's properties have a header that is 8 bytes shorter than a file's."""
    cut = _EMBEDDED_HEADER_BYTES
    streams = (
        Stream(it.path, it.bytes_[:cut] + bytes(8) + it.bytes_[cut:])
        if it.name == _PROPERTIES
        else it
        for it in inner.streams
    )
    return Storage(inner.path, tuple(streams), inner.storages)


def _content(attachment: Attachment) -> bytes:
    if (data := attachment.file_bytes) is None:
        raise DocumentError("it is a link or an embedded object, and no file.")
    return data
