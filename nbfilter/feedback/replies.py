"""A message that a user answers is good mail: the ham that nobody reports."""

from nbfilter.feedback.forwards import FORWARD_PREFIX, REPLY_PREFIX, received_by
from nbfilter.mail.addresses import header_text, message_ids
from nbfilter.mail.automatic import is_automatic
from nbfilter.mail.mime import Part
from nbfilter.mail.normalization import normalize
from nbfilter.store.scan_records import ScanRecord
from nbfilter.store.scans import Scans


async def find_answered(scans: Scans, message: Part, user: str, recipients: list[str]) -> ScanRecord | None:
    answered = message_ids(message.header(b"in-reply-to"))
    subject = normalize(header_text(message, b"subject"))
    is_forward = b"x-forwarded-message-id" in message.headers or FORWARD_PREFIX.match(subject)
    if not answered or is_forward or is_automatic(message):
        return None
    records = await received_by(scans, user, id=answered[0])
    if len({record.identity for record in records}) != 1 or any(record.verdict == "spam" for record in records):
        return None
    # Clients in other languages have other prefixes, and forward with In-Reply-To too.
    is_reply = REPLY_PREFIX.match(subject) or records[0].author in map(str.lower, recipients)
    return records[0] if is_reply else None
