"""A lenient MIME splitter whose work is bounded whatever the message holds. It never raises."""

import binascii
import re
from collections.abc import Iterator
from itertools import islice

from nbfilter.mail.charsets import ESCAPE, decode_base64, decode_header
from nbfilter.mail.parameters import parameter, without_comments
from nbfilter.mail.smime import signed_content

MAX_HEAD_BYTES = 128 * 1024
MAX_VALUE_BYTES = 2048
MAX_DEPTH = 20
MAX_PARTS = 150
MAX_SEARCHED_BYTES = 48 * 1024 * 1024
MESSAGE_TYPES = (b"message/rfc822", b"message/global")
CONTAINERS = (b"multipart/", *MESSAGE_TYPES)
_SIGNED_TYPES = (b"application/pkcs7-mime", b"application/x-pkcs7-mime")

# Atomic groups stand for possessive ones, which Python gets wrong before 3.11.5.
_HEAD = re.compile(rb"(?>(?:(?:[!-9;-~]++[ \t]*+:|[ \t]).*+\n?)*)")
_FIELD_START = re.compile(rb"\n([!-9;-~]++)[ \t]*+:[ \t]*+")
_ESSENTIAL_FIELD = re.compile(
    rb"\n(?i:from|subject|content-type|content-transfer-encoding)[ \t]*+:.*+(?>(?:\n[ \t].*+)*)"
)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_PADDED_BREAK = re.compile(rb"=[ \t]++\r?\n")
_MEDIA_TYPE = re.compile(rb"\s*+([\w.+-]{1,40}/[\w.+-]{1,80})")
_DELIMITER_END = re.compile(rb"(--)?[ \t\r]{0,1000}+(?:\n|\Z)")
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:From [^:\n][^\n]{0,998}\n)?")


class Part:
    """A message or one of its parts: a view of `data`, which is copied only when decoded."""

    __slots__ = (
        "_values",
        "body_start",
        "charset",
        "data",
        "end",
        "headers",
        "lower_names",
        "media_type",
        "names",
        "parent",
        "transfer_encoding",
    )

    def __init__(self, data: bytes, start: int, end: int, parent: "Part | None", head_limit: int) -> None:
        self.data, self.end, self.parent = data, end, parent
        head_end = _HEAD.match(data, start, min(end, start + head_limit)).end()  # type: ignore[union-attr]
        head = data[start:head_end]
        if data.startswith((b"\r\n", b"\n"), head_end, end):
            self.body_start = data.index(b"\n", head_end) + 1
        elif head_end - start > head_limit - 100:  # the headers go on past what we read
            blank = _BLANK_LINE.search(data, head_end - 1, min(end, head_end + 16 * head_limit))
            self.body_start = blank.end() if blank else head_end
            head = head.rpartition(b"\n")[0] or head
            essential_fields = _ESSENTIAL_FIELD.finditer(data, start + len(head), self.body_start)
            head += b"".join([field[0][:MAX_VALUE_BYTES] for field in islice(essential_fields, 8)])
        else:
            self.body_start = head_end
        # Without CR, limits fall at the same place whichever line ends a message has.
        pieces = _FIELD_START.split(b"\n" + head.replace(b"\r", b"").removesuffix(b"\n"))
        self.names: list[bytes] = pieces[1::2]
        self.lower_names = b" ".join(self.names).lower().split()
        self._values: list[bytes] = pieces[2::2]
        self.headers = headers = dict(zip(self.lower_names[::-1], pieces[:0:-2]))  # noqa: B905
        content_type = headers.get(b"content-type", b"")[:MAX_VALUE_BYTES]
        declared = _MEDIA_TYPE.match(without_comments(content_type))
        self.charset = parameter(content_type, b"charset").decode("latin-1").strip("' ").lower()[:40]
        in_digest = parent is not None and parent.media_type == b"multipart/digest"
        self.media_type: bytes = declared[1].lower() if declared else b"message/rfc822" if in_digest else b"text/plain"
        self.transfer_encoding = without_comments(
            headers.get(b"content-transfer-encoding", b"")[:MAX_VALUE_BYTES]
        ).lower()

    @property
    def fields(self) -> list[tuple[bytes, bytes]]:
        return list(zip(self.names, self._values, strict=True))

    @property
    def body_size(self) -> int:
        return max(self.end - self.body_start, 0)

    def get_all(self, name: bytes) -> list[bytes]:
        """Return every value of the header `name`, which is in lower case."""
        if name not in self.headers:
            return []
        return [value for other, value in zip(self.lower_names, self._values, strict=True) if other == name]

    def header(self, name: bytes) -> bytes:
        """The first value of a header, still encoded and folded. `name` is in lower case."""
        return self.headers.get(name, b"")[:MAX_VALUE_BYTES].strip()

    def charset_for(self, header_value: bytes) -> str:
        """Raw 8-bit text in a header is UTF-8 (RFC 6532), or else most likely in the body's charset."""
        if header_value.isascii():
            return self.charset if ESCAPE in header_value and self.charset.startswith("iso-2022") else ""
        if "\ufffd" not in header_value.decode(errors="replace")[:-1]:
            return "utf-8"
        return "" if self.charset.startswith("utf") else self.charset

    @property
    def filename(self) -> str:
        name = b"content-disposition" in self.headers and parameter(self.header(b"content-disposition"), b"filename")
        name = name or parameter(self.header(b"content-type"), b"name")
        return decode_header(name) if name else ""

    def content(self, limit: int | None = None) -> bytes:
        """The body with its transfer encoding undone. With a `limit` on encoded bytes, line ends become LF."""
        if limit is None:
            raw = self.data[self.body_start : self.end]
        else:
            raw = self.data[self.body_start : min(self.end, self.body_start + 2 * limit)].replace(b"\r", b"")[:limit]
        return self._decoded(raw)

    def decode_ends(self, limit: int) -> list[bytes]:
        """Return the decoded body, or past `limit` bytes its first and its last lines. Line ends become LF."""
        if self.body_size <= limit:
            return [self.content(limit)]
        tail_size = limit // 4
        tail = self.data[self.end - tail_size : self.end].replace(b"\r", b"")
        return [self.content(limit - tail_size), self._decoded(tail[tail.find(b"\n", 0, 1000) + 1 :])]

    def _decoded(self, raw: bytes) -> bytes:
        encoding = self.transfer_encoding
        if encoding.startswith(b"base64"):
            return decode_base64(raw)
        return binascii.a2b_qp(_PADDED_BREAK.sub(b"", raw)) if encoding.startswith(b"quoted-printable") else raw


def parse(data: bytes) -> Part:
    """Read a message's headers. A byte order mark and an mbox `From ` line are skipped."""
    return Part(data, _PREAMBLE.match(data).end(), len(data), None, MAX_HEAD_BYTES)  # type: ignore[union-attr]


def leaves(message: Part, *, open_messages: bool = True, most: int = MAX_PARTS) -> Iterator[Part]:
    """The parts that hold content, in order. A multipart that cannot be split is one of them.

    So is what remains of one after `most` parts.
    """
    if not message.media_type.startswith((*CONTAINERS, *_SIGNED_TYPES)):
        yield message
        return
    splitter = _Splitter(most)
    stack = [(message, 0)]
    while stack:
        part, depth = stack.pop()
        inner: list[Part] = []
        if depth < MAX_DEPTH and part.media_type.startswith(b"multipart/"):
            inner = splitter.split(part)
        elif depth < MAX_DEPTH and open_messages and part.media_type in MESSAGE_TYPES:
            inner = splitter.open(part)
        elif depth < MAX_DEPTH and part.media_type in _SIGNED_TYPES:
            inner = splitter.open_signed(part)
        if inner:
            stack += [(child, depth + 1) for child in reversed(inner)]
        else:
            yield part


class _Splitter:
    """Finds inner parts, within one budget for the whole message."""

    def __init__(self, parts: int) -> None:
        self.parts = parts
        self.tries = parts * 10  # lines that only begin like a delimiter cost work too
        self.head_bytes = MAX_HEAD_BYTES
        self.searched_bytes = MAX_SEARCHED_BYTES
        self.decoded_bytes = 2 * 1024 * 1024

    def _part(self, data: bytes, start: int, end: int, parent: Part) -> Part:
        part = Part(data, start, end, parent, max(self.head_bytes, 512))
        self.parts -= 1
        self.head_bytes -= part.body_start - start
        return part

    def open(self, attached: Part) -> list[Part]:
        if self.parts <= 0:
            return []
        if attached.transfer_encoding not in (b"base64", b"quoted-printable"):
            return [self._part(attached.data, attached.body_start, attached.end, attached)]
        data = attached.content(max(self.decoded_bytes // 2, 0))
        self.decoded_bytes -= len(data)
        return [self._part(data, 0, len(data), attached)]

    def open_signed(self, signed: Part) -> list[Part]:
        data = signed_content(signed.content(max(self.decoded_bytes // 2, 0)))
        self.decoded_bytes -= len(data)
        return [self._part(data, 0, len(data), signed)] if data and self.parts > 0 else []

    def split(self, multipart: Part) -> list[Part]:
        boundary = parameter(multipart.header(b"content-type"), b"boundary").rstrip()
        data, delimiter = multipart.data, b"\n--" + boundary
        parts: list[Part] = []
        start, position = None, max(multipart.body_start - 1, 0)
        while boundary and self.parts > 1 and self.tries > 0:
            search_end = min(multipart.end, position + max(self.searched_bytes, 64 * 1024))
            found = data.find(delimiter, position, search_end)
            self.tries -= 1
            self.searched_bytes -= (search_end if found < 0 else found) - position
            if found < 0:
                break
            position = found + len(delimiter)
            line_end = _DELIMITER_END.match(data, position, multipart.end)
            if line_end is None:
                continue
            if start is not None:
                parts.append(self._part(data, start, max(start, found - (data[found - 1] == 13)), multipart))
            if line_end[1] and start is not None:
                return parts
            start = line_end.end()
        if start is not None and (self.parts <= 1 or self.tries <= 0):
            remainder = Part(data, start, multipart.end, multipart, 0)
            remainder.body_start, remainder.media_type = start, multipart.media_type
            parts.append(remainder)
        elif start is not None:
            parts.append(self._part(data, start, multipart.end, multipart))
        return parts
