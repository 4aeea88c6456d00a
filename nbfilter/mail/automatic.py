"""Whether a machine wrote a message in its sender's name (RFC 3834, and what others do instead)."""

import re

from nbfilter.mail.addresses import header_text
from nbfilter.mail.mime import Part
from nbfilter.mail.normalization import normalize

_AUTOMATIC_HEADERS = (b"x-autoreply", b"x-autorespond", b"x-auto-response-suppress", b"x-ms-exchange-inbox-rules-loop")
_AUTOMATIC_SUBJECT = re.compile(
    r"(?i)auto(matic)?[ -]?(reply|response)|auto:|out of (the )?office|自動(応答|返信)|不在"
)


def is_automatic(message: Part) -> bool:
    return (
        message.header(b"auto-submitted").lower() not in (b"", b"no")
        or message.header(b"precedence").lower() in (b"bulk", b"junk", b"list", b"auto_reply")
        or any(name in message.headers for name in _AUTOMATIC_HEADERS)
        or message.media_type == b"multipart/report"
        or bool(_AUTOMATIC_SUBJECT.match(normalize(header_text(message, b"subject"))))
    )
