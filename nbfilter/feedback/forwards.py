"""The plain Forward button: find the original in the record of scans. The forward's own text is never learned."""

import re
from collections.abc import Callable
from typing import NamedTuple

from nbfilter.features.parsing import MessageParser
from nbfilter.feedback.attachments import UnusableReport
from nbfilter.feedback.quotes import Quote, squeezed
from nbfilter.mail.addresses import author_of, message_ids
from nbfilter.mail.mime import Part, parse
from nbfilter.store.scan_records import Query, ScanRecord
from nbfilter.store.scans import Scans

FORWARD_PREFIX = re.compile(r"(?i)^\[?(?:fwd?|転送) ?: ?")
REPLY_PREFIX = re.compile(r"(?i)(re|aw|sv|antw|返信|回复|답장) ?:")

_MOST_CANDIDATES = 2000


class Match(NamedTuple):
    record: ScanRecord
    is_certain: bool
    """False if only the author and subject matched, which a phishing copy shares with the real thing."""


async def received_by(
    scans: Scans, user: str, most: int = _MOST_CANDIDATES, *, id: str = "", sender: str = ""
) -> list[ScanRecord]:
    """The user's incoming mail whose tokens may still be kept."""
    if (oldest := await scans.oldest_with_tokens()) is None:
        return []
    found = await scans.search(Query(sender, user, id=id, since=oldest - 60), most)
    return [record for record in found if user in record.users and record.identity and record.verdict != "outgoing"]


async def is_inline(
    scans: Scans, report: Part, attached: list[bytes], quote: Quote, user: str, reader: MessageParser
) -> bool:
    """Whether the attached messages only came along with a forwarded one, whose sender chose them."""
    messages = list(map(parse, attached))
    if named := message_ids(report.header(b"x-forwarded-message-id")):
        if any(named[0] in message_ids(message.header(b"message-id")) for message in messages):
            return False
        if await received_by(scans, user, id=named[0]):
            return True
    is_quoting = quote.has_headers and quote.authors[0] != user and not REPLY_PREFIX.match(reader.subject(report))
    return is_quoting and not any(
        author_of(message) in quote.authors and quote.has_subject(reader.subject(message)) for message in messages
    )


async def find_forwarded(scans: Scans, quote: Quote, user: str) -> Match | None:
    """Only among the messages that this user received."""
    authors = [author for author in quote.authors if author != user] or quote.authors[:1]
    # A sender chooses the Message-ID, and can put anything in the text that gets quoted.
    for name in filter(None, (quote.scan_id, quote.message_id)):
        named = await received_by(scans, user, id=name)
        if record := _only(
            named, lambda each: not authors or each.author in quote.authors or quote.has_subject(each.subject)
        ):
            return Match(record, True)
    # Some versions of Outlook quote the author's name with no address.
    theirs = (
        [each for each in await received_by(scans, user) if squeezed(each.author_name) in quote.names]
        if quote.names
        else []
    )
    if record := _by_subject(theirs, quote.subjects):
        return Match(record, False)
    # The reporter's own address may be in their signature, or be the one that the spam claims to be from.
    for author in dict.fromkeys(quote.authors[:1] + authors[:1]):
        theirs = [each for each in await received_by(scans, user, sender=author) if each.author == author]
        if record := _by_subject(theirs, quote.subjects) or _by_subject(theirs, quote.own_subjects):
            return Match(record, False)
    return None


def _by_subject(records: list[ScanRecord], subjects: set[str]) -> ScanRecord | None:
    """The longest that fits, since `Re: Offer` ends in another subject."""
    fitting = max((own for record in records if (own := squeezed(record.subject)) in subjects), key=len, default=None)
    return _only(records, lambda record: squeezed(record.subject) == fitting)


def _only(records: list[ScanRecord], fits: Callable[[ScanRecord], bool]) -> ScanRecord | None:
    records = list(filter(fits, records))
    if len({record.identity for record in records}) > 1:
        raise UnusableReport("Several messages you received look like this one; forward it as an attachment")
    return records[0] if records else None
