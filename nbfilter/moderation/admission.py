"""Takes a user's entry through precedence and validation to its status, and revises earlier decisions."""

from nbfilter.bayes.similarity import get_domain_tokens
from nbfilter.moderation import audit, suspension, validation
from nbfilter.moderation.neighbors import find_neighbors, index_report
from nbfilter.moderation.precedence import Resolution, resolve_label
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, EntryStatus, LabelSource
from nbfilter.store.status_reasons import StatusReason
from nbfilter.tokens import OPPOSITE, Tokens
from nbfilter.training.impact import train_with_impact
from nbfilter.training.reverting import get_labels, supersede, withdraw
from nbfilter.training.trainer import Trainer

# The reasons that rest on another entry.
_DEPENDENT = (
    StatusReason.AGREED,
    StatusReason.DISPUTED,
    StatusReason.OUTVOTED,
    StatusReason.OVERRIDDEN,
    StatusReason.OUTRANKED,
    StatusReason.DUPLICATE,
)


async def admit_entry(trainer: Trainer, entry: Entry, tokens: Tokens) -> None:
    """Train on `entry`, whose message has `tokens`, or keep it out of the shared model."""
    if entry.source is LabelSource.REPORT:
        await index_report(trainer, entry, tokens)
    elif any(other.is_example and other.label == entry.label for other in await get_labels(trainer, [entry.identity])):
        await exclude_entry(trainer, entry, "personal", StatusReason.DUPLICATE)
        return
    opposing = await find_neighbors(trainer, entry, tokens, OPPOSITE[entry.label])
    needs_agreeing = bool(opposing) or entry.source is LabelSource.REPORT
    agreeing = await find_neighbors(trainer, entry, tokens, entry.label) if needs_agreeing else []
    resolution = resolve_label(entry, get_domain_tokens(tokens), opposing, agreeing)
    if entry.is_validated:
        resolution = await validation.validate_update(trainer, entry, tokens, resolution)
    if resolution.status == "shared":
        resolution = await _train_entry(trainer, entry, resolution)
    if resolution.status != "shared":
        for excluded in (entry, *resolution.earlier):
            await exclude_entry(trainer, excluded, resolution.status, resolution.reason)
    for peer in resolution.peers:
        if peer.status != "replaced":  # its owner's later entry may have replaced it in this loop
            if resolution.status == "shared":
                await replace_earlier_labels(trainer, peer, entry)
            await supersede(trainer, peer, resolution.status, resolution.reason, entry)
    if entry.is_validated and await suspension.has_too_many_objections(trainer, entry):
        await suspend_reporter(trainer, entry.reporter, entry)


async def _train_entry(trainer: Trainer, entry: Entry, resolution: Resolution) -> Resolution:
    for outranked in resolution.outranked:
        await supersede(trainer, outranked, "replaced", StatusReason.OUTRANKED, entry)
    if not entry.is_validated:
        await trainer.train(entry, resolution.reason)
        return resolution
    impact = await train_with_impact(
        trainer, entry, resolution.reason, await validation.get_related_examples(trainer, entry)
    )
    # Agreement outweighs the harm of one report. The audit still limits what two accounts can do.
    if resolution.reason != StatusReason.AGREED and validation.is_harmful(trainer, entry, impact):
        return Resolution("held", StatusReason.HARMFUL)
    await audit.record_shift(trainer, entry.reporter, impact.shift)
    return resolution


async def exclude_entry(trainer: Trainer, entry: Entry, status: EntryStatus, reason: StatusReason) -> None:
    """Keep `entry` out of the shared model. Its owner's earlier shared report on that message stays in force."""
    is_from_folder = entry.source < LabelSource.REPORT
    await withdraw(trainer, entry, "ignored" if status == "personal" and is_from_folder else status, reason)
    for earlier in await _get_earlier_labels(trainer, entry):
        if not earlier.is_example or (earlier.source < LabelSource.REPORT and earlier.label != entry.label):
            await supersede(trainer, earlier, "replaced", earlier.status_reason, entry)


async def replace_earlier_labels(trainer: Trainer, entry: Entry, cause: Entry) -> None:
    for earlier in await _get_earlier_labels(trainer, entry):
        await supersede(trainer, earlier, "replaced", earlier.status_reason, cause)


async def _get_earlier_labels(trainer: Trainer, entry: Entry) -> list[Entry]:
    labels = await get_labels(trainer, [entry.identity])
    return [other for other in labels if other.id < entry.id and other.is_owned_by(entry.reporter)]


async def suspend_reporter(trainer: Trainer, name: str, harmful: Entry) -> None:
    """Hold the recent entries of `name`, and those to come. `harmful` is their latest with the offending label."""
    await suspension.set_suspension(trainer, name, harmful.time or 1, harmful.label)
    entries = list(filter(suspension.is_revocable, await suspension.get_recent_entries(trainer, name)))
    dependent_ids = await find_dependent_ids(trainer, entries)
    for entry in reversed(entries):
        if entry.status != "replaced":
            await exclude_entry(trainer, entry, "held", StatusReason.SUSPENDED)
    await readmit_entries(trainer, dependent_ids)


async def review_suspension(trainer: Trainer, name: str) -> None:
    """End the suspension of `name` if no entry that caused it is left, and decide again on the entries that it held."""
    if (await trainer.journal.get_reporter(name)).suspended_at and not await suspension.has_grounds(trainer, name):
        await suspension.set_suspension(trainer, name)
        entries = await suspension.get_recent_entries(trainer, name)
        await readmit_entries(trainer, [entry.id for entry in entries if entry.status_reason == StatusReason.SUSPENDED])


async def run_pending_audits(trainer: Trainer) -> None:
    names, trainer.state.pending_audits = trainer.state.pending_audits, []
    for name in names:
        entries = list(filter(suspension.is_revocable, await suspension.get_recent_entries(trainer, name)))
        added_errors = await audit.measure_added_errors(trainer, name, entries)
        ham_categories = {entry.category for entry in entries if entry.label == "ham"}
        if label := audit.find_harmful_label(added_errors, ham_categories, trainer.state.totals):
            await suspend_reporter(trainer, name, max(entries, key=lambda entry: (entry.label == label, entry.id)))


async def find_dependent_ids(trainer: Trainer, entries: list[Entry]) -> list[int]:
    """Return the ids of other owners' later entries whose status came from repeating or opposing `entries`."""
    ids: set[int] = set()
    await get_labels(trainer, [entry.identity for entry in entries])  # in one round trip
    for entry in entries:
        others = await get_labels(trainer, [entry.identity])
        for label in OPPOSITE if entry.source in (LabelSource.REPORT, LabelSource.OVERRIDE) else ():
            others += [
                other for other, _, _ in await find_neighbors(trainer, entry, unpack_tokens(entry.tokens), label)
            ]
        later = (other for other in others if other.id > entry.id and other.reporter != entry.reporter)
        ids.update(other.id for other in later if other.status_reason in _DEPENDENT and other.status != "folded")
    return sorted(ids)


async def readmit_entries(trainer: Trainer, ids: list[int]) -> None:
    """Decide again on the entries with `ids`, in ascending order."""
    entries = [entry for entry in await trainer.journal.get_entries(ids) if entry.status != "replaced"]
    for entry in reversed(entries):  # so that none counts as a vote before its turn
        await exclude_entry(trainer, entry, "personal", StatusReason.UNCERTAIN_MATCH)
    for entry in entries:
        if entry.status != "replaced":
            await replace_earlier_labels(trainer, entry, entry)
            await admit_entry(trainer, entry, unpack_tokens(entry.tokens))
