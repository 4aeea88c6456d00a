"""Reads a multipart that was not split, because it is malformed or past the limits on parts and depth."""

import binascii
import re

from nbfilter.mail.charsets import decode_base64, decode_text

_ENCODED_BODY = re.compile(
    rb"\n(?i:content-transfer-encoding[ \t]*+:\s*+(?:(base64)|quoted-printable))"
    rb".*?(?:\n\n|\Z)(.*?)(?=\n--\S*+\n|\Z)",
    re.DOTALL,
)
_STRUCTURE_LINE = re.compile(rb"\n(?:--\S*+|(?i:content-[a-z-]{1,30}+:)\s*+[^\s;]*+;?)(?=\s)")
_CONTROL_BYTES = bytes([*range(1, 9), *range(16, 27)])
_MAX_ENCODED_BODIES = 5000


def flatten_multipart(body: bytes) -> str:
    """Return the text of all parts in `body`, whose line ends are LF, without their delimiters and MIME headers."""
    return decode_text(_STRUCTURE_LINE.sub(b"", _ENCODED_BODY.sub(_decode_body, b"\n" + body, _MAX_ENCODED_BODIES)))


def _decode_body(body: re.Match[bytes]) -> bytes:
    decoded = decode_base64(body[2]) if body[1] else binascii.a2b_qp(body[2])
    is_binary = len(decoded.translate(None, _CONTROL_BYTES)) < 0.98 * len(decoded)
    return b"\n" if is_binary else b"\n" + decoded.replace(b"\0", b"")  # without NUL, Latin text in UTF-16 is read too
