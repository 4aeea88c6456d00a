"""Finds mail in the record of scans, a page at a time."""

import math
import re
from dataclasses import dataclass, replace

from nbfilter.config.schema import Config
from nbfilter.config.users import Users
from nbfilter.operations.periods import local_time
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import Query, ScanRecord


@dataclass
class Found:
    records: list[ScanRecord]
    """The newest first."""
    older: Query | None
    """For the next page, if there is one."""


def as_recorded(query: Query, config: Config) -> Query:
    """From addresses as people paste them. A recipient is on record as the user behind that address."""
    sender, recipient = (re.sub(r'[<>",;]', " ", text) for text in (query.sender, query.recipient))
    addresses = re.findall(r"\S+@\S+\.\S+", recipient)
    recipient = " ".join(map(Users(config.feedback).resolve, addresses)) or re.sub(r"\+[^@\s]*", "", recipient)
    return replace(query, sender=sender, recipient=recipient, id=query.id.strip().strip("<>"))


async def find(store: Store, query: Query, most: int) -> Found:
    records = await store.scans.search(query, most + 1)
    if len(records) <= most:
        return Found(records, None)
    return Found(records[:most], replace(query, until=math.nextafter(records[most - 1].time, 0)))


async def find_by_id(store: Store, name: str) -> ScanRecord | None:
    """The latest scan with this id, queue id or Message-ID."""
    name = name.strip().strip("<>")
    return next(iter(await store.scans.search(Query(id=name), 1)), None) if name else None


async def describe_extent(store: Store, config: Config) -> str:
    records, oldest, oldest_with_tokens = await store.scans.extent()
    if not records:
        return "No mail is on record" + (" yet." if config.storage.scan_days else ", since storage.scan_days is 0.")
    sentence = f"{records:,} messages are on record, back to {local_time(oldest)[:16]}."
    if oldest and oldest_with_tokens and oldest_with_tokens > oldest + 60:
        sentence += f" Those since {local_time(oldest_with_tokens)[:16]} still have their tokens, and can be taught."
    return sentence


def fields_of(record: ScanRecord) -> dict[str, object]:
    """For JSON."""
    decision = record.decision
    return {
        "id": record.id,
        "time": record.time,
        "queue_id": record.queue_id,
        "message_id": record.message_id,
        "from": record.author,
        "envelope_sender": record.envelope_sender,
        "login": record.login,
        "to": record.users,
        "subject": record.subject,
        **decision.fields(),
        "reply": record.reply,
        "other_filter": record.other_filter or None,
    }
