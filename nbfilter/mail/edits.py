"""The only changes that nbfilter makes to a message."""

import base64
import re

import msgspec

from nbfilter.mail.charsets import decode_header
from nbfilter.mail.mime import parse

MOST_FORGED_HEADERS = 1000

_VERDICT_NAME = rb"[Xx]-(?i:spam(?:-[!-9;-~]*+)?|nbfilter-[!-9;-~]*+)"
_VERDICT_NAMES = re.compile(rb"\n(" + _VERDICT_NAME + rb")[ \t\r\v\f]*+(?=\n)")
_VERDICT_FIELD, _OUR_FIELD = (
    re.compile(rb"\n%b[ \t]*+:.*+(?>(?:\n[ \t].*+)*)" % name)
    for name in (_VERDICT_NAME, rb"(?i:x-nbfilter-)[!-9;-~]*+")
)
_SUBJECT_FIELD = re.compile(rb"(?im)^(subject[ \t]*+:[ \t]*+)(.*+(?>(?:\n[ \t].*+)*))")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_STRAY_LINE = re.compile(rb"\n(?![!-9;-~]++[ \t]*+:|[ \t]|\Z)")
_SIGNATURES = (b"dkim-signature", b"arc-message-signature")


class TooManyForgedHeaders(Exception):
    """Removing them would take too long, and leaving them would let them decide."""


class Edits(msgspec.Struct, frozen=True):
    """Verdict headers that came with the message are removed whatever this holds."""

    headers: tuple[tuple[str, str], ...] = ()
    """To prepend. Values are ASCII, and never come from the mail."""
    subject_tag: str = ""
    is_shadow: bool = False
    """Another filter's verdict headers stay, and no number of forged ones is refused."""

    def removes(self, verdict_name: bytes) -> bool:
        return not self.is_shadow or verdict_name.startswith(b"x-nbfilter-")


def verdict_names(names: list[bytes]) -> list[bytes]:
    """Those of the header names that are a filter's, in lower case."""
    return _VERDICT_NAMES.findall(b"\n%b\n" % b"\n".join(names).lower())


def is_signed(data: bytes) -> bool:
    return any(name in parse(data).headers for name in _SIGNATURES)


def _head_end(data: bytes) -> int:
    blank = _BLANK_LINE.search(data)
    return 0 if data.startswith((b"\r\n", b"\n")) else blank.start() + 1 if blank else len(data)


def subject_field(data: bytes) -> bytes | None:
    """The whole raw value, however long, and however far down it stands."""
    found = _SUBJECT_FIELD.search(data, 0, _head_end(data))
    return found[2].removesuffix(b"\r") if found else None


def tagged_subject(value: bytes, tag: str, newline: bytes = b"\n") -> bytes:
    """Put a tag before a raw Subject value, which is left as it is encoded."""
    value = value.lstrip() if value.strip() else value
    is_encoded = value.startswith(b"=?")
    if decode_header(value[:1000], "utf-8").startswith(tag):
        return value
    fold = newline + b" "  # a line with an encoded word on it may have only 76 characters
    if tag.isascii():
        return tag.encode() + (fold if is_encoded else b" ") + value
    # Readers drop the space between two encoded words, so there it goes inside ours.
    text = f"{tag} " if is_encoded else tag
    pieces = [b"=?UTF-8?B?%b?=" % base64.b64encode(text[at : at + 9].encode()) for at in range(0, len(text), 9)]
    return fold.join(pieces) + (fold if value.strip() else b"") + value


def edit_head(data: bytes, edits: Edits) -> tuple[bytes, int]:
    """The new headers, and where in `data` the untouched rest begins."""
    first_end = data.find(b"\n")
    newline = b"\n" if first_end >= 0 and data[max(first_end - 1, 0)] != 13 else b"\r\n"
    end = _head_end(data)
    head = b"\n" + data[:end]
    unwanted = _OUR_FIELD if edits.is_shadow else _VERDICT_FIELD
    if unwanted.search(head):
        # Servers disagree on whether a line that is no header ends the headers. A blank line settles it.
        stray = _STRAY_LINE.search(head, data.startswith(b"From "))
        ending = newline if stray and unwanted.search(head, stray.start()) else b""
        end = stray.start() if stray and ending else end
        head, removed = unwanted.subn(b"", head[: end + 1], MOST_FORGED_HEADERS + 1)
        if removed > MOST_FORGED_HEADERS and not edits.is_shadow:
            raise TooManyForgedHeaders
        head += ending
    head = head[1:]
    if edits.subject_tag:
        head, found = _SUBJECT_FIELD.subn(
            lambda old: old[1] + tagged_subject(old[2], edits.subject_tag, newline), head, 1
        )
        if not found:
            head = b"Subject: " + tagged_subject(b"", edits.subject_tag, newline) + newline + head
    return b"".join([*(f"{name}: {value}".encode() + newline for name, value in edits.headers), head]), end
