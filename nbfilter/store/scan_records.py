"""What is kept of a scanned message, and how records are searched for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from zlib import crc32

import msgspec

from nbfilter.bayes.decision import Action, Decision, Verdict
from nbfilter.features.sender import Origin
from nbfilter.mail.normalization import normalize
from nbfilter.tokens import Proof


class Copy(msgspec.Struct, array_like=True):
    """Recipients who got the same headers."""

    users: list[str]
    decision: Decision


class ScanRecord(msgspec.Struct, array_like=True):
    id: str
    time: float
    queue_id: str
    message_id: str
    identity: str
    author: str
    subject: str
    users: list[str]
    """The recipients, and the mailboxes behind those that are aliases."""
    verdict: Verdict
    action: Action
    score: float
    tokenizer: int = 1
    copies: list[Copy] = []
    """Version 0.1.0 recorded none of the fields from here on."""
    envelope_sender: str = ""
    login: str = ""
    client: str = ""
    reply: int | None = None
    other_filter: str = ""
    """In shadow mode, its verdict: `spam` or `ham`."""
    origin: tuple[Proof, bool, str] = ("unchecked", False, "")
    """What the lists go by: the proof of its author, whether it fails DMARC, and SPF's outcome."""
    author_name: str = ""
    mailboxes: dict[str, tuple[str, ...]] = {}
    """Behind each recipient that is an alias."""

    @property
    def delivered(self) -> list[Copy]:
        return self.copies or [Copy(self.users, Decision(self.verdict, self.action, self.score, 0, ""))]

    @property
    def decision(self) -> Decision:
        """That of the recipients who fared best."""
        own = (each.decision for each in self.delivered)
        return next(each for each in own if (each.verdict, each.action) == (self.verdict, self.action))

    @property
    def sender(self) -> Origin:
        return Origin(self.author, self.envelope_sender, *self.origin, self.author_name)

    def with_mailboxes(self, users: list[str]) -> list[str]:
        return list(dict.fromkeys(each for user in users for each in (user, *self.mailboxes.get(user, ()))))

    @property
    def ids(self) -> list[str]:
        return [name.lower() for name in (self.id, self.queue_id, self.identity, self.message_id) if name]

    @property
    def states(self) -> list[str]:
        """Every word that finds it by verdict."""
        verdicts = {self.verdict, *(copy.decision.verdict for copy in self.copies)}
        return sorted(verdicts | {_PAST_TENSE[self.action]} if self.action in _PAST_TENSE else verdicts) + (
            ["disputed"] if self.is_disputed else []
        )

    @property
    def is_disputed(self) -> bool:
        return bool(self.other_filter) and (self.other_filter == "spam") != (self.verdict == "spam")


_PAST_TENSE = {"reject": "rejected", "defer": "deferred"}
STATES = ("ham", "unsure", "spam", "rejected", "deferred", "outgoing", "unscored", "untrained", "disputed")

# What can be searched, as a line for each record. A space is on either side of each name.
COLUMNS: dict[str, Callable[[ScanRecord], str]] = {
    "ids": lambda record: f" {' '.join(map(_short, record.ids))} ",
    "from": lambda record: f" {record.author} {record.envelope_sender} {record.login} {record.author_name} ",
    "to": lambda record: f" {' '.join(record.users)} ",
    "subject": lambda record: record.subject,
    "states": lambda record: f" {' '.join(record.states)} ",
}


def _short(name: str) -> str:
    """Ids do not compress, so their column has only a checksum of each."""
    return f"{crc32(name.encode(errors='replace')):x}"


def searchable(text: str) -> bytes:
    """One spelling, whatever the letter case or width."""
    return normalize(text).casefold().replace("\n", " ").encode(errors="replace")


def column_of(name: str, records: Sequence[ScanRecord]) -> bytes:
    return b"\n".join([searchable(COLUMNS[name](record)) for record in records])


@dataclass
class Query:
    """Records that meet every condition given. Each word must be found, as any part of its field."""

    sender: str = ""
    recipient: str = ""
    subject: str = ""
    state: str = ""
    id: str = ""
    """Ours, the queue id, the Message-ID or the digest of the content, whole."""
    since: float = 0
    until: float = float("inf")

    def confirms(self, record: ScanRecord) -> bool:
        """What the columns cannot tell exactly."""
        return self.since <= record.time <= self.until and (not self.id or self.id.lower() in record.ids)

    def words(self) -> dict[str, list[bytes]]:
        """By column."""
        whole = {"ids": self.id and _short(self.id.lower()), "states": self.state}
        parts = {"from": self.sender, "subject": self.subject, "to": self.recipient}
        words = {name: [b" %b " % searchable(text)] for name, text in whole.items() if text}
        return words | {name: found for name, text in parts.items() if (found := searchable(text).split())}


def rows_with(words: Sequence[bytes], column: bytes, rows: Sequence[int]) -> Sequence[int]:
    """Those of the rows whose line has every word."""
    if not all(word in column for word in words):
        return []
    lines = column.split(b"\n")
    for word in words:
        rows = [row for row in rows if word in lines[row]]
    return rows
