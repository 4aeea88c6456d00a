"""What is stored about the shared model, and how each record is encoded."""

from enum import IntEnum
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec

from nbfilter.bayes.models import Totals
from nbfilter.bayes.update_rule import UpdateType
from nbfilter.config.users import OPERATOR
from nbfilter.errors import DamagedStore
from nbfilter.store.status_reasons import parse_legacy_reason
from nbfilter.tokens import Label

FORMAT = 3

# Measured overheads of Redis 7, so that budgets can be kept without asking it.
TOKEN_BYTES = 80
ENTRY_OVERHEAD_BYTES, TEXT_KEY_BYTES = 950, 110
ID_LIMIT = 10**10

EntryStatus = Literal["shared", "held", "personal", "ignored", "replaced", "folded"]
"""An `ignored` entry is a folder's label that serves only as evidence. A `replaced` entry returns if the entry that
superseded it is undone. A `folded` entry is an anonymized example."""


class LabelSource(IntEnum):
    """Where a label comes from, in order of precedence."""

    LEGACY = 0
    """Only while an entry of format 1 or 2 is being decoded."""
    OPENED = 1
    """The message was opened and left in an inbox."""
    FOLDER = 2
    """The message is in Junk, or was answered, flagged or filed."""
    REPORT = 3
    IMPORT = 4
    """The operator labelled a whole mailbox."""
    OVERRIDE = 5
    """The operator labelled this message."""


def _by_class() -> dict[Label, int]:
    return {"spam": 0, "ham": 0}


class State(msgspec.Struct):
    """Kept beside the counts, so that one HMGET gives a consistent view of both. It is stored by field name."""

    format: int
    model: str
    tokenizer: int
    """The newest that has written to this store."""
    totals: Totals = msgspec.field(default_factory=Totals)
    revision: str = ""
    """Random, and new with every write. A counter could repeat after a failover."""
    stamp: str = ""
    """New whenever a count changes."""
    previous_stamp: str = ""
    epoch: int = 0
    """Goes up at each pruning."""
    last_entry: int = 0
    entries: int = 0
    """Those that the journal lists."""
    held: int = 0
    journal_bytes: int = 0
    last_learned: float = 0
    examples: dict[Label, int] = msgspec.field(default_factory=_by_class)
    folded: dict[Label, int] = msgspec.field(default_factory=_by_class)
    folded_bytes: int = 0
    """Part of `journal_bytes`."""
    forgotten: int = 0
    """The number of tombstones written, of evicted and of undone entries."""
    age: float = 0
    """Seconds that daemons have run on this store. Entries grow old by this, since a host's clock can jump."""
    pending_replay_epochs: int = msgspec.field(default=0, name="passes_owed")
    """Replay epochs over all examples that a migration has left for the daemon."""
    restored: str = ""
    """Random, and new with each restore. It tells a model that is smaller on purpose from one that was lost."""
    journal_commits: int = 0
    """The number of commits that changed the journal. Only data loss or a restore can lower it."""
    pending_audits: list[str] = []
    """The reporters whose audit is due."""

    @property
    def is_upgrading(self) -> bool:
        return self.format < FORMAT or self.pending_replay_epochs > 0


class Reporter(msgspec.Struct, omit_defaults=True):
    """One user's record."""

    report_count: int = 0
    unaudited_shift: float = 0.0
    """How far their labels have moved other users' examples toward the wrong class since their last audit."""
    suspended_at: float = 0.0
    harmful_label: Label | None = None
    """The label that caused the suspension, or None if it is unknown."""


class CountUpdate(NamedTuple):
    """One addition of an entry's tokens to the counts."""

    cause: int
    """The id of the entry whose training made the update, or 0."""
    sample_weight: int
    prune_generation: int
    only_tokens: bytes = b""
    """The tokens that were counted, separated by spaces. Empty for all of the entry's tokens."""


class EvictedExample(NamedTuple):
    """The updates that an entry caused on an example that is no longer stored."""

    label: Label
    tokens: bytes
    updates: tuple[CountUpdate, ...]


class PreviousStatus(NamedTuple):
    """The state of an entry before another superseded it. Undoing that other entry restores this."""

    entry_id: int
    status: EntryStatus
    status_reason: str
    superseded_by: int
    updates: tuple[tuple[int, CountUpdate], ...] | None
    """The subtracted updates, each with the id of the entry that was counted. None after a rebuild."""


class Entry(msgspec.Struct, array_like=True):
    """One owner's label on one message, and exactly what it added. It is stored by position, so new fields go last."""

    id: int
    time: float
    reporter: str
    """The owner of the label."""
    label: Label
    route: str
    identity: str
    author: str
    subject: str
    tokens: bytes
    status: EntryStatus = "shared"
    status_reason: str = ""
    """A `StatusReason`."""
    uses_quota: bool = False
    """Whether it was validated, and the operator has neither released nor dropped it."""
    is_correction: bool = False
    """Whether the model misclassified the message when the label arrived."""
    updates: tuple[CountUpdate, ...] = ()
    replayed_ids: tuple[int, ...] = ()
    evicted_examples: tuple[EvictedExample, ...] = ()
    priority: int | None = None
    """Its sort key among the examples. None in format 1, which has none of the fields from here on."""
    category: str = ""
    update_type: UpdateType = "ordinary"
    store_age: float = 0
    legacy_reporter: tuple[int, float, float, bool] | None = None
    """Format 2's copy of the reporter's record, until the store is migrated."""
    text_keys: tuple[int, ...] = ()
    superseded: tuple[PreviousStatus, ...] = ()
    superseded_by: int = 0
    tokenizer: int = 1
    sender_counters: tuple[bytes, ...] = ()
    """What it adds to its sender's history, once, while it is an example."""
    is_forgery: bool = False
    """Spam that reads like the sender it impersonates. Its words are not among its tokens."""
    is_indexed_by_sender: bool = True
    source: LabelSource = LabelSource.LEGACY
    """Format 2 has none of the fields from here on."""
    is_validated: bool = False
    is_over_share: bool = False
    """Whether its owner had made too many reports for this one to count toward the bias."""
    is_bounce: bool = False

    def __post_init__(self) -> None:
        if self.source is LabelSource.LEGACY:
            self._convert_legacy_fields()

    def _convert_legacy_fields(self) -> None:
        self.status_reason = parse_legacy_reason(self.status_reason)
        self.superseded = tuple(
            previous._replace(status_reason=parse_legacy_reason(previous.status_reason)) for previous in self.superseded
        )
        if self.route in ("site", "reply"):
            self.source = LabelSource.OPENED if (self.route, self.label) == ("site", "ham") else LabelSource.FOLDER
        elif not self.is_owned_by(OPERATOR):
            self.source = LabelSource.REPORT
        elif self.update_type == "ruling" or self.route == "dashboard":
            self.source, self.update_type = LabelSource.OVERRIDE, "correction"
        else:
            self.source = LabelSource.IMPORT

    def is_owned_by(self, owner: str) -> bool:
        """Either name may be anonymized."""
        return self.reporter == owner or (" " in (self.reporter[:1], owner[:1]) and _is_same_name(self.reporter, owner))

    @property
    def size(self) -> int:
        overhead = ENTRY_OVERHEAD_BYTES + TEXT_KEY_BYTES * len(self.text_keys)
        return overhead + len(self.tokens) + sum(len(evicted.tokens) for evicted in self.evicted_examples)

    @property
    def is_example(self) -> bool:
        return self.status in ("shared", "folded")

    @property
    def has_sketch(self) -> bool:
        """Whether it applies to its owner's own mail."""
        return self.source is LabelSource.REPORT and self.status not in ("folded", "replaced")

    @property
    def sender_key(self) -> str:
        return get_sender_key(self.author, self.is_bounce)

    @property
    def quota_key(self) -> bytes | None:
        """Folders have a quota of their own, which only corrections use."""
        if self.source is LabelSource.REPORT:
            return b"q\0" + self.reporter.encode()
        return b"p\0" + self.reporter.encode() if self.is_correction else None

    @property
    def sample_weight(self) -> int:
        """How many times all of its tokens are counted."""
        return sum([update.sample_weight for update in self.updates if not update.only_tokens])

    @property
    def order_member(self) -> bytes | None:
        """Its member in the sorted set of its class's examples."""
        return b"%010x%010d" % (self.priority, self.id) if self.is_example and self.priority is not None else None

    def get_index_positions(self) -> list[tuple[bytes, int]]:
        """Return each index key with the position under it: the id, after the source where precedence must sort."""
        keys = [by_message(self.identity)]
        if self.status == "folded":
            keys.append(b"%b\0%010x" % (folded(self.label), self.priority or 0))
        else:
            keys += [ALL, by_reporter(self.reporter), *([by_validated(self.reporter)] if self.is_validated else [])]
        # A replaced entry keeps using the quota, or a user could reverse one label without limit.
        if self.uses_quota and self.status in ("shared", "replaced") and self.quota_key:
            keys.append(self.quota_key)
        if self.status == "replaced":
            return [(key, self.id) for key in keys]
        if self.status in ("held", "shared"):
            keys.append(HELD if self.status == "held" else by_label(self.label))
        if self.uses_quota and self.is_correction:
            keys.append(corrections(self.reporter))
        if self.uses_quota and self.label == "spam" and self.sender_key:
            keys.append(by_spam_sender(self.reporter, self.sender_key))
        if self.source is LabelSource.OVERRIDE:
            keys.append(OVERRIDES)
        neighbor_keys = get_neighbor_keys(self.label, self.text_keys, self.sender_key * self.is_indexed_by_sender)
        return [(key, self.id) for key in keys] + [(key, self.source * ID_LIMIT + self.id) for key in neighbor_keys]


def anonymous(name: str) -> str:
    """Return what stands for `name` in an anonymized example, so that `erase` can still find it."""
    if not name or name.startswith(" "):
        return name
    return " " + blake2b(name.encode(errors="replace"), digest_size=5).hexdigest()  # no name has a space


def get_sender_key(address: str, is_bounce: bool) -> str:
    """Bounces share a template and not an address, so they count as one sender."""
    return "<>" if is_bounce else anonymous(address)


def _is_same_name(first: str, second: str) -> bool:
    return anonymous(first) == anonymous(second)


# The journal's index is one sorted set of KEY NUL POSITION, read by ranges.
ALL, HELD, FOLDED, OVERRIDES = b"a", b"h", b"f", b"o"


def folded(label: Label) -> bytes:
    return b"%b\0%b" % (FOLDED, label.encode())


def by_label(label: Label) -> bytes:
    return b"l\0" + label.encode()


def by_reporter(reporter: str) -> bytes:
    return b"r\0" + reporter.encode()


def by_validated(reporter: str) -> bytes:
    return b"g\0" + reporter.encode()


def by_spam_sender(reporter: str, sender_key: str) -> bytes:
    return f"b{sender_key}\0{reporter}".encode()


def get_neighbor_keys(label: Label, text_keys: tuple[int, ...], sender_key: str) -> list[bytes]:
    """Return the keys of the entries with `label` that may be similar: those of the text, then that of the sender."""
    initial = label[0].encode()
    keys = [b"t%b%08x" % (initial, key) for key in text_keys]
    return [*keys, b"w%b%b" % (initial, sender_key.encode())] if sender_key else keys


def by_message(identity: str) -> bytes:
    return b"v\0" + identity.encode()


def corrections(reporter: str) -> bytes:
    return b"c\0" + reporter.encode()


def index_member(key: bytes, position: int) -> bytes:
    return b"%b\0%010d" % (key, position)


def id_in(member: bytes) -> int:
    return int(member[-10:])


class Tally(NamedTuple):
    """A token's field in the counts hash."""

    spam: int
    ham: int
    born: int
    """The epoch when the token appeared. Updates from before that were pruned, and must not be subtracted."""
    day: int
    """When an update last changed it, in days since 1970."""


TALLY_FORMAT = b"%d %d %d %d"


def read_tally(value: bytes | None) -> Tally:
    return Tally(*map(int, value.split())) if value else Tally(0, 0, 0, 0)


encode_record = msgspec.msgpack.Encoder().encode
_ENTRY_DECODER, _REPORTER_DECODER = msgspec.msgpack.Decoder(Entry), msgspec.msgpack.Decoder(Reporter)


def decode_entry(raw: bytes) -> Entry:
    try:
        return _ENTRY_DECODER.decode(raw)
    except (msgspec.DecodeError, UnicodeError):
        raise DamagedStore("an entry of the journal is damaged") from None


def decode_reporter(raw: bytes | None) -> Reporter:
    try:
        return _REPORTER_DECODER.decode(raw) if raw else Reporter()
    except (msgspec.DecodeError, UnicodeError):
        raise DamagedStore("a reporter's record is damaged") from None
