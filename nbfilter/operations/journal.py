"""Selects reports in the journal, and undoes, releases or drops them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nbfilter.bayes.models import probability
from nbfilter.config.schema import Config
from nbfilter.config.users import Users
from nbfilter.errors import BadValue
from nbfilter.features.parsing import ParsedMessage
from nbfilter.moderation import journal_commands
from nbfilter.scanning.scoring import Scorer
from nbfilter.store.opening import Store
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry
from nbfilter.store.selection import Selection, select_entries
from nbfilter.store.status_reasons import StatusReason
from nbfilter.training.runner import TransactionRunner

Verb = Literal["undo", "release", "drop"]

PAST_TENSE = {"undo": "Undid", "release": "Released", "drop": "Dropped"}
_REASON_TEXTS: dict[str, str] = {
    StatusReason.NONE: "",
    StatusReason.UNCERTAIN_MATCH: "matched by author and subject only",
    StatusReason.AGREED: "users agree",
    StatusReason.DISPUTED: "users disagree",
    StatusReason.OUTVOTED: "most users disagree",
    StatusReason.CONTRADICTED: "known mail like it has the other label",
    StatusReason.OVERRIDDEN: "the operator has ruled otherwise",
    StatusReason.OUTRANKED: "a stronger label says otherwise",
    StatusReason.UNCONFIRMED: "it was only opened, and does not score as good mail",
    StatusReason.DUPLICATE: "already learned from another user",
    StatusReason.BULK_MOVE: "one user junked much of this sender's mail",
    StatusReason.HARMFUL: "it would misjudge other people's mail",
    StatusReason.SUSPENDED: "its reporter's reports keep doing harm",
    StatusReason.BURST: "a burst of corrections",
    StatusReason.OVER_QUOTA: "over the daily quota",
    StatusReason.RELEASED: "released",
    StatusReason.DROPPED: "dropped",
    StatusReason.AGAINST_MODEL: "against strong evidence",
}


@dataclass
class Wanted:
    reporter: str | None = None
    identities: Sequence[str] = ()
    ids: Sequence[int] = ()
    since: float | None = None
    until: float | None = None
    only_held: bool = False
    before: int | None = None
    """Only entries with a lower number."""

    @property
    def is_everything(self) -> bool:
        return not (self.identities or self.ids) and (self.reporter, self.since, self.until) == (None, None, None)


@dataclass
class Row:
    entry: Entry
    probability: float | None = None
    """Of spam, by the shared model now. Only for a held report."""

    @property
    def status_text(self) -> str:
        return ": ".join(filter(None, (self.entry.status, _REASON_TEXTS[self.entry.status_reason])))

    def fields(self) -> dict[str, object]:
        """Return the object that `journal --json` prints."""
        entry = self.entry
        return {
            **{name: getattr(entry, name) for name in ("id", "time", "reporter", "label", "route")},
            "standing": entry.status,
            "note": _REASON_TEXTS[entry.status_reason],
            "status_reason": entry.status_reason,
            "times": entry.sample_weight,
            **{name: getattr(entry, name) for name in ("identity", "author", "subject")},
            "probability": self.probability,
        }


async def select(store: Store, config: Config, wanted: Wanted, most: int = 0, verb: Verb | None = None) -> list[Row]:
    """The newest first. With a `verb`, those that it would act on."""
    reporter = None if wanted.reporter is None else await _reporter(store, config, wanted.reporter)
    only_held = wanted.only_held or verb in ("release", "drop")
    selection = Selection(
        reporter, wanted.identities, wanted.since, wanted.until, wanted.ids, only_held, verb == "undo", wanted.before
    )
    rows, scorer = [], Scorer(store)
    async for entry in select_entries(store.model, selection):
        rows.append(row := Row(entry))
        if entry.status == "held":
            row.probability = probability((await scorer.assess(message_of(entry))).score)
        entry.tokens = b""  # a long listing need not hold them
        if len(rows) == most:
            break
    return rows


def message_of(entry: Entry) -> ParsedMessage:
    return ParsedMessage(unpack_tokens(entry.tokens), entry.identity, entry.author, entry.subject)


async def _reporter(store: Store, config: Config, name: str) -> str:
    """`dave` is the one reporter whose address starts with that."""
    user = Users(config.feedback).resolve(name)
    if "@" in name or await store.model.reporters(f"{user}\0", 1):
        return user
    known = await store.model.reporters(f"{user.partition('@')[0]}@", 5)
    if len(known) > 1:
        raise BadValue(f"several reporters have that name: {', '.join(known)}")
    return known[0] if known else user


def describe(rows: Sequence[Row]) -> str:
    labels = Counter(row.entry.label for row in rows)
    return f"{len(rows):,} report{'s' * (len(rows) != 1)}, {labels['spam']:,} of spam and {labels['ham']:,} of ham"


async def carry_out(runner: TransactionRunner, verb: Verb, ids: Sequence[int]) -> int:
    """How many were still there to act on."""
    if verb == "undo":
        return await journal_commands.undo_entries(runner, ids)
    return await journal_commands.decide_held(runner, ids, release=verb == "release")


def outcome(verb: Verb, done: int, asked: int) -> str:
    why = "no longer in the journal" if verb == "undo" else "no longer held, but released, dropped or undone"
    rest = f" {asked - done:,} {'is' if asked - done == 1 else 'are'} {why}." if asked > done else ""
    return (f"{PAST_TENSE[verb]} {done:,} report{'s' * (done != 1)}." if done else "Nothing was changed.") + rest
