"""When a reporter is suspended, and when a suspension has lost its grounds. The status is in their one record."""

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.store.records import Entry, Reporter, by_validated
from nbfilter.store.status_reasons import StatusReason
from nbfilter.tokens import Label
from nbfilter.training.trainer import Trainer

_OBJECTIONS = (StatusReason.OUTVOTED, StatusReason.OVERRIDDEN, StatusReason.HARMFUL, StatusReason.DROPPED)
_REVOCABLE = (*_OBJECTIONS, StatusReason.DISPUTED, StatusReason.CONTRADICTED, StatusReason.BULK_MOVE)


def is_active(reporter: Reporter, now: float) -> bool:
    return bool(reporter.suspended_at) and abs(now - reporter.suspended_at) < PARAMETERS.suspension_days * 86400


async def set_suspension(trainer: Trainer, name: str, now: float = 0, harmful_label: Label | None = None) -> None:
    """Suspend `name` from `now`, or with the default arguments, end the suspension."""
    report_count = (await trainer.journal.get_reporter(name)).report_count
    trainer.journal.put_reporter(name, Reporter(report_count, 0, now, harmful_label))


def is_revocable(entry: Entry) -> bool:
    """Return whether `entry` affects other users, as an example or as a vote, without the operator's approval."""
    return entry.uses_quota and (entry.status == "shared" or (entry.has_sketch and entry.status_reason in _REVOCABLE))


async def get_recent_entries(trainer: Trainer, name: str) -> list[Entry]:
    """Return the validated entries of `name` in the suspension period that ends at their latest, oldest first."""
    limit = PARAMETERS.suspension_days * trainer.config.feedback.daily_quota
    entries = await trainer.journal.get_entries_by_key([by_validated(name)], limit)
    return [entry for entry in entries if abs(entries[-1].time - entry.time) < PARAMETERS.suspension_days * 86400]


async def has_too_many_objections(trainer: Trainer, entry: Entry) -> bool:
    """Return whether the owner of `entry` keeps meeting objections on different senders, or disputes with many users.

    One wrong report looks like a right one, and a dispute with one user does not show who is right.
    """
    if entry.status_reason not in (*_OBJECTIONS, StatusReason.DISPUTED) or entry.status == "ignored":
        return False
    senders, opponents = set[str](), set[str]()
    for own in await trainer.journal.get_entries_by_key([by_validated(entry.reporter)], PARAMETERS.objection_window):
        if own.label == entry.label and own.status != "ignored" and not own.superseded_by:
            senders.update([own.author or own.identity] if own.status_reason in _OBJECTIONS else [])
            for other in await trainer.journal.get_entries([previous.entry_id for previous in own.superseded]):
                if other.status_reason == StatusReason.DISPUTED and other.label != entry.label:
                    opponents.add(other.reporter)
    return max(len(senders), len(opponents - {entry.reporter})) >= PARAMETERS.quorum


async def has_grounds(trainer: Trainer, name: str) -> bool:
    """Return whether `name` still has a held or dropped entry with the harmful label that the model contradicts."""
    harmful_label, threshold = (await trainer.journal.get_reporter(name)).harmful_label, trainer.thresholds["spam"]
    entries = [entry for entry in await get_recent_entries(trainer, name) if harmful_label in (None, entry.label)]
    entries = [entry for entry in entries if entry.status == "held" or entry.status_reason == StatusReason.DROPPED]
    scored = zip(entries, await trainer.score_examples(entries), strict=True)
    return any((score >= threshold) != (entry.label == "spam") for entry, score in scored)
