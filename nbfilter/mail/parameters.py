"""The values of MIME's structured headers, such as Content-Type."""

import re
from urllib.parse import unquote_to_bytes

from nbfilter.mail.charsets import decode_text

_PARAMETER = re.compile(rb'[;\s]([\w-]++)(\*\d{0,4}+\*?)?\s*+=\s*+(?:"((?>(?:[^"\\]|\\.)*))"?|([^;\s]*+))')
_COMMENT = re.compile(rb'("[^"]*+")|\([^()]*+\)')
_QUOTED_PAIR = re.compile(rb"\\(.)")


def without_comments(header: bytes) -> bytes:
    return (_COMMENT.sub(lambda found: found[1] or b" ", header) if b"(" in header else header).strip()


def parameter(header: bytes, name: bytes) -> bytes:
    """From a header's value. RFC 2231 pieces are joined, and an extended value comes back as UTF-8."""
    if header.lower().find(name) < 0:
        return b""
    pieces: list[tuple[int, bytes]] = []
    charset = None
    for key, suffix, quoted, bare in _PARAMETER.findall(without_comments(header)):
        if key.lower() != name:
            continue
        value: bytes = _QUOTED_PAIR.sub(rb"\1", quoted) if b"\\" in quoted else quoted.replace(b"\n", b"") or bare
        if not suffix:
            return value
        if suffix.endswith(b"*"):
            if suffix in (b"*", b"*0*") and value.count(b"'") >= 2:
                charset, _, value = value.split(b"'", 2)
            value = unquote_to_bytes(value)
        pieces.append((int(suffix.strip(b"*") or 0), value))
    joined = b"".join(value for _, value in sorted(pieces))
    return decode_text(joined, charset.decode("latin-1").lower()).encode() if charset else joined
