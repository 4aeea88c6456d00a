"""Outlook stores a message's properties, not its MIME (MS-OXMSG). This puts the message together again."""

import base64
import io
import struct

from olefile import OleFileIO

from nbfilter.mail.charsets import decode_text
from nbfilter.mail.mime import parse

_REPLACED = (b"content-type", b"content-transfer-encoding")
_HEADERS, _SUBJECT, _SENDER, _SENDER_SMTP, _BODY, _HTML = 0x007D, 0x0037, 0x0C1F, 0x5D01, 0x1000, 0x1013
_BODY_CODE_PAGE, _CODE_PAGE = 0x3FDE, 0x3FFD
_UNICODE, _EIGHT_BIT, _BINARY = 0x001F, 0x001E, 0x0102


def outlook_to_mime(data: bytes) -> bytes:
    with OleFileIO(io.BytesIO(data)) as file:
        table = file.openstream("__properties_version1.0").read()[32:]
        numbers = dict(struct.iter_unpack("<2xH4xI4x", table[: len(table) // 16 * 16]))

        def text(property_: int, code_page: int = _CODE_PAGE) -> str:
            for kind in (_UNICODE, _EIGHT_BIT, _BINARY):
                if file.exists(name := f"__substg1.0_{property_:04X}{kind:04X}"):
                    raw, label = file.openstream(name).read(), f"cp{numbers.get(code_page)}"
                    decoded = raw.decode("utf-16-le", "replace") if kind == _UNICODE else decode_text(raw, label)
                    return decoded.rstrip("\0")
            return ""

        head = text(_HEADERS).removeprefix("Microsoft Mail Internet Headers Version 2.0").lstrip()
        known = {b"From": text(_SENDER_SMTP) or text(_SENDER), b"Subject": text(_SUBJECT)}
        html, plain = text(_HTML, _BODY_CODE_PAGE), text(_BODY)
    fields = [field for field in parse(head.encode(errors="replace")).fields if field[0].lower() not in _REPLACED]
    fields = fields or [(name, " ".join(value.split()).encode(errors="replace")) for name, value in known.items()]
    fields += [
        (b"Content-Type", b"text/%b; charset=utf-8" % (b"html" if html else b"plain")),
        (b"Content-Transfer-Encoding", b"base64"),
    ]
    body = base64.encodebytes((html or plain).encode(errors="replace"))
    return b"".join(b"%b: %b\n" % field for field in fields) + b"\n" + body
