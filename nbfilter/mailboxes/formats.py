"""From the bytes of one file to its messages: a single one, an mbox or Apple's .emlx. Anything else is named."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.mail.mime import parse
from nbfilter.mailboxes.compression import chunks_of

MAX_FILE_MESSAGE_BYTES = 128 * 1024 * 1024

_DOVEADM = "`nbfilter learn --doveadm` reads it through Dovecot"
# The first bytes of files that may hold mail in a form that we cannot read, and of files that hold none.
_UNREADABLE = {
    rb"CRYPTED\x03\x07": f"Dovecot has encrypted it: {_DOVEADM}",
    rb"[12] [AMC][0-9a-f]{1,16}(?: [AMC][0-9a-f]{1,16})*\n(?:\x01\x02|\Z)": f"it is in dbox format: {_DOVEADM}",
    rb"!BDN": "it is an Outlook data file: convert it with readpst",
    rb"\xff\xfe|\xfe\xff": "it is in UTF-16: save it as UTF-8",
    rb"\x01\x01\x01\x01\r?\n": "it is an MMDF mailbox: convert it to mbox",
}
_NOT_MAIL = {
    rb"v\t\d+\tdb_version": "it is not mail but SpamAssassin's Bayes backup: learn the mail itself",
    rb"(?:\S+ \d+ \d+(?: \d{1,8})?\r?\n){2}": "it is not mail but a dump of word counts: learn the mail itself",
    rb"PK\x03\x04|7z\xbc\xaf|Rar!|(?s:.{257})ustar[\0 ]": "it is not mail but an archive: unpack it",
    rb"\xd0\xcf\x11\xe0": "it is not mail as it was sent: save it as .eml",
    rb"[^\0]{0,15}\0": "it is not mail",
}
_SIGNATURES = [
    (re.compile(start), why, table is _UNREADABLE) for table in (_UNREADABLE, _NOT_MAIL) for start, why in table.items()
]

# "From " alone is not enough: single messages saved with an envelope line leave it unquoted in their bodies.
_SEPARATOR = re.compile(
    rb"\nFrom (?:[^\n]{0,300}?\d:\d\d[^\n]{0,100}|\S{0,300} ?\r?)\n(?=>From |[\w-]{1,100}:)"
    rb"|\nFrom \S{1,300} +\w{3} \w{3} +\d\d? \d\d:\d\d[^\n]{0,100}\n(?=(?:[^\n]{0,998}\n){1,3}[\w-]{1,100}:)"
)
_ABOVE_MBOX = re.compile(rb"\s*(?=From )|(?:(?![!-9;-~]+:)[^\n]{0,998}\n){1,4}?(?=From \S+ .*\d:\d\d)")
_QUOTED_FROM = re.compile(rb"\n>(>*From )")
# Thunderbird keeps deleted mail until its folder is compacted, and that is often the very spam.
# Its own mark leads the headers; one further down came from the sender.
_EXPUNGED = re.compile(
    rb"From .*\n(?:>From .*\n)?(?:X-(?:Account-Key|UIDL): .*\n)*X-Mozilla-Status: [0-9a-fA-F]{3}[89a-fA-F]"
)
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})")
_EMLX_DELETED = 2
_HEADER_LINE = re.compile(rb"[!-9;-~]+[ \t]*:|[ \t]")
_INDENT = re.compile(rb"\A((?:From .*\n)?)[ \t]+")
_MAIL_HEADERS = (b"from", b"subject", b"received", b"message-id", b"return-path")
_ONE_LINE = re.compile(rb"[^\x00-\x1f]{1,998}\r?\n?")
_MOST_STRAY_LINES = 4


class Stored(NamedTuple):
    name: str
    data: bytes
    problem: str = ""
    """Why there is no message, if there is none."""
    is_lost: bool = False
    """There may be mail here that could not be read, as opposed to a file that holds none."""
    is_left_out: bool = False
    """It is mail, but not of the kind that was asked for."""


def messages_in(
    name: str, file: io.BufferedReader, needs_headers: bool = True, may_be_one_line: bool = False
) -> Iterator[Stored]:
    """An mbox is split as it is read, so it can be of any size and come through a pipe."""
    chunks = chunks_of(file)
    start = next(chunks, b"").removeprefix(b"\xef\xbb\xbf")
    for signature, why, is_lost in _SIGNATURES:
        if signature.match(start):
            yield Stored(name, b"", why, is_lost)
            return
    # Classic Mac OS ended lines in CR alone; elsewhere a lone CR is part of the message.
    if b"\r" in start and b"\n" not in start.strip():
        start, chunks = start.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in chunks)
    if above := _ABOVE_MBOX.match(start):
        yield from _split_mbox(name, bytearray(start[above.end() :]), chunks)
        return
    needs_headers &= not (may_be_one_line and _ONE_LINE.fullmatch(start))  # as typed, to try the model out
    if needs_headers and start.strip() and _without_stray_lines(start) is None:
        yield _checked(name, start)
        return
    data = bytearray(start)
    while len(data) <= MAX_FILE_MESSAGE_BYTES and (chunk := next(chunks, b"")):
        data += chunk
    if (length := _EMLX_LENGTH.match(start)) and data.rstrip().endswith((b"</plist>", b"<plist/>")):
        end = length.end() + int(length[1])
        if not ((flags := _EMLX_FLAGS.search(data, end)) and int(flags[1]) & _EMLX_DELETED):
            yield _checked(name, bytes(data[length.end() : end]))
    else:
        yield _checked(name, bytes(data), needs_headers)


def _split_mbox(name: str, pending: bytearray, chunks: Iterator[bytes]) -> Iterator[Stored]:
    def message(own_name: str, raw: bytearray) -> Iterator[Stored]:
        stored = _checked(own_name, _QUOTED_FROM.sub(rb"\n\1", bytes(raw)))
        if not _EXPUNGED.match(raw, 0, 500) and b"FOLDER INTERNAL DATA" not in raw[:400]:  # an IMAP server's own
            yield stored

    count = searched = 0
    while len(pending) <= MAX_FILE_MESSAGE_BYTES:
        while separator := _SEPARATOR.search(pending, searched):
            count, end, searched = count + 1, separator.start() + 1, 0
            yield from message(f"{name}:{count}", pending[:end])
            del pending[:end]
        searched = max(0, len(pending) - 4096)
        if not (chunk := next(chunks, b"")):
            break
        pending += chunk
    yield from message(f"{name}:{count + 1}" if count else name, pending)


def _checked(name: str, data: bytes, needs_headers: bool = True) -> Stored:
    if len(data) > MAX_FILE_MESSAGE_BYTES:
        return Stored(name, b"", f"a message is over {MAX_FILE_MESSAGE_BYTES >> 20} MB, so reading stopped there", True)
    if not data or data.isspace():
        return Stored(name, b"", "it is empty")
    if (message := _without_stray_lines(data)) is None and needs_headers:
        return Stored(name, b"", "it is not mail: it does not start with a message's headers")
    return Stored(name, message or data)


def _without_stray_lines(data: bytes) -> bytes | None:
    """None if it has no headers. Left in, a line that is no header would turn those below it into body."""
    data = indented[1] + data[indented.end() :] if (indented := _INDENT.match(data)) else data
    headers = parse(data[:32_768]).headers
    if b"from" in headers or b"subject" in headers:
        return data
    *lines, rest = data.split(b"\n", 200)
    kept: list[bytes] = []
    for at, line in enumerate([*lines, rest]):
        is_blank = not line.strip()
        if (is_blank and kept) or at == len(lines) or at - len(kept) > _MOST_STRAY_LINES:
            break
        if not is_blank and _HEADER_LINE.match(line):
            kept.append(line)
    mended = b"\n".join([*kept, *lines[at:], rest])
    if (
        kept
        and at - len(kept) <= _MOST_STRAY_LINES
        and any(name in parse(mended[:32_768]).headers for name in _MAIL_HEADERS[:2])
    ):
        return mended
    return data if any(name in headers for name in _MAIL_HEADERS) else None
