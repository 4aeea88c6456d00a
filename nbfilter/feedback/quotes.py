"""What a plain forward says of its original. Labels differ in every language, so only their shape is read."""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from nbfilter.features.parsing import MessageParser
from nbfilter.feedback.attachments import holds_message
from nbfilter.mail.addresses import address_in, header_text, message_ids
from nbfilter.mail.charsets import decode_header, decode_text
from nbfilter.mail.mime import Part, parse
from nbfilter.mail.normalization import normalize

_MOST_TEXT_BYTES = 256 * 1024
_MOST_CHARACTERS, _MOST_LINE = 30_000, 1000
_MOST_AUTHORS, _BLOCK_LINES, _COMPARED_CHARACTERS = 4, 14, 100
_BLANK_LINES = re.compile(r"\n\s+")
_MARKUP = re.compile(r"(?m)^[> *]+|\*(?= ?:)|(?<=:)\*")
# A label's colon, as opposed to one in a time or a link.
_COLON = re.compile(r"(?<![\d])(?<!mailto):(?!//)")
_LABELLED = re.compile(r"(?:[^\W\d_][^:@\d]{0,30}|.{0,80}[-_ ][^\W\d_]{1,20} ?):(?!//)")
_SCAN_ID = re.compile(r"(?i)x-nbfilter-id ?: ?([0-9a-f]{20})")
_PREFIX = re.compile(r"\[?[^\W\d_]{1,20}\.?(?: [^\W\d_]{1,12})? ?: ?")


def squeezed(subject: str) -> str:
    """As it can be compared after a mail client has wrapped or cut it."""
    return "".join(subject.split()).casefold()[:_COMPARED_CHARACTERS]


class Quote(NamedTuple):
    scan_id: str
    message_id: str
    authors: list[str]
    """The addresses in the quoted headers, in their order. The first that is not the reporter's is most likely From."""
    names: set[str]
    """What may be the author's name, where From is quoted with no address."""
    subjects: set[str]
    """All that may be the original's subject in the quoted headers, squeezed."""
    own_subjects: set[str]
    """The same, from the forward's own subject."""
    has_headers: bool
    """Whether it quotes an address and at least one more header."""

    def has_subject(self, subject: str) -> bool:
        return squeezed(subject) in self.subjects | self.own_subjects


def read_quote(report: Part, parts: list[Part], reader: MessageParser, is_arf: bool) -> Quote:
    # Only in ARF are these the reporter's; in a forwarded bounce they are another message's.
    head = [part for part in parts if is_arf and part.media_type == b"text/rfc822-headers"]
    texts = [part for kind in (b"text/plain", b"text/html") for part in parts if part.media_type == kind]
    text = _text_of(head if is_arf else [part for part in texts if not holds_message(part)])
    named = message_ids(report.header(b"x-forwarded-message-id")) or message_ids(report.header(b"in-reply-to"))
    # References lists the whole thread, and only its last is the message forwarded.
    named = named or message_ids(report.headers.get(b"references", b"")[-1000:])[-1:]
    if head:
        named = message_ids(parse(head[0].content(_MOST_TEXT_BYTES)).header(b"message-id"))
    fields = _quoted_fields(text.split("\n"))
    if head:
        fields = [field for field in fields if field[0].lower().startswith(("from", "subject"))]
    values = [value for lines in fields for value in _values_in(lines)]
    addresses = list(map(_address_in, fields))
    authors = list(dict.fromkeys(filter(None, addresses)))[:_MOST_AUTHORS]
    above_addresses = takewhile(lambda pair: not pair[1], zip(fields, addresses, strict=True))
    names = {squeezed(value.strip('"')) for field, _ in above_addresses for value in _values_in(field[:1])}
    subjects = {
        squeezed(reader.plain_subject(decode_header(each.encode(errors="replace"), "utf-8"))) for each in values
    }
    scan_id = _SCAN_ID.search(text)
    return Quote(
        scan_id[1] if scan_id else "",
        named[0] if named else "",
        authors,
        names - {""},
        subjects - {""},
        _without_prefixes(header_text(report, b"subject"), reader),
        bool(authors) and sum(len(_COLON.findall(lines[0])) for lines in fields) > 1,
    )


def _text_of(parts: list[Part]) -> str:
    if not parts:
        return ""
    text = decode_text(parts[0].content(_MOST_TEXT_BYTES), parts[0].charset)
    if parts[0].media_type == b"text/html":
        from nbfilter.extraction.markup import read_markup  # slow to load

        text = _BLANK_LINES.sub("\n", read_markup(" ".join(text.split())).visible_text)
    lines = [normalize(line[:_MOST_LINE]) for line in text[:_MOST_CHARACTERS].splitlines()]
    return _MARKUP.sub("", "\n".join(" ".join(line.split()) for line in lines))


def _quoted_fields(lines: list[str]) -> list[list[str]]:
    """The labelled lines from a little before the first that has an address, each with those that it may wrap onto."""
    starts = [at for at, line in enumerate(lines[:2000]) if _LABELLED.match(line) or _is_attribution(line)]
    fields = {
        at: [lines[at], *lines[at + 1 : min(at + 4, end)]]
        for at, end in zip(starts, [*starts[1:], len(lines)], strict=False)
    }
    in_blocks = {at for pair in pairwise(starts) if pair[1] - pair[0] <= 3 for at in pair}
    in_blocks |= {at for at in starts if lines[at].count(":") > 2 or _is_attribution(lines[at])}
    with_address = [at for at in starts if "@" in " ".join(fields[at][:2])]
    first = next((at for at in with_address if at in in_blocks), min(with_address or in_blocks, default=0))
    return [field for at, field in fields.items() if first - _BLOCK_LINES // 2 <= at <= first + 3 * _BLOCK_LINES]


def _is_attribution(line: str) -> bool:
    """As in `On Monday, Bob <bob@example.org> wrote:`."""
    return line.endswith(":") and "@" in line


def _address_in(field: list[str]) -> str:
    """In its first value that has one. A long From wraps before its address."""
    is_wrapped = "@" not in field[0] and field[1:] and not field[0].endswith(":")
    values = _COLON.split(" ".join(field[: 2 if is_wrapped else 1]))
    return next(filter(None, (address_in(each.replace("mailto:", " ")) for each in values)), "")


def _values_in(field: list[str]) -> list[str]:
    """What follows each colon, since Yahoo runs all headers into one line; and that with the lines below it."""
    rests = [field[0][colon.end() :].strip() for colon in _COLON.finditer(field[0])][:10]
    return [" ".join([rest, *field[1:end]]) for rest in rests for end in range(1, len(field) + 1)]


def _without_prefixes(subject: str, reader: MessageParser) -> set[str]:
    """`Fwd:`, `TR :`, `[Fw: ...]`, `(fwd)` and the like."""
    subject = reader.plain_subject(subject)
    found = set()
    if subject.endswith("(fwd)"):
        found.add(squeezed(subject.removesuffix("(fwd)")))
    elif prefix := _PREFIX.match(subject):
        rest = subject[prefix.end() :]
        found.add(squeezed(reader.plain_subject(rest.removesuffix("]") if subject.startswith("[") else rest)))
    return found or {squeezed(subject)}
