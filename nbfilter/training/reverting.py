"""Takes entries out of the shared model exactly, and restores the entries that they superseded."""

from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import CountUpdate, Entry, EntryStatus, PreviousStatus, by_message
from nbfilter.training.trainer import Trainer


async def get_labels(trainer: Trainer, digests: list[str]) -> list[Entry]:
    """Return every owner's current entries on the message with `digests`, oldest first."""
    entries = await trainer.journal.get_entries_by_key(list(map(by_message, digests)), trainer.config.limits.recipients)
    return [entry for entry in entries if entry.status != "replaced"]


async def supersede(trainer: Trainer, entry: Entry, status: EntryStatus, reason: str, cause: Entry) -> None:
    """Give `entry` this `status` until `cause` is withdrawn."""
    subtracted = await _subtract_updates(trainer, entry) if entry.is_example else ()
    cause.superseded += (PreviousStatus(entry.id, entry.status, entry.status_reason, entry.superseded_by, subtracted),)
    trainer.journal.touch(cause)
    entry.superseded_by = cause.id
    if status == "shared":
        await trainer.add_example(entry, reason)
    else:
        await trainer.set_status(entry, status, reason)


async def withdraw(trainer: Trainer, entry: Entry, status: EntryStatus, reason: str) -> None:
    """Subtract the updates of `entry`, and restore the entries that it superseded. It stays in the journal."""
    await _subtract_updates(trainer, entry)
    for evicted in entry.evicted_examples:
        [counts] = await trainer.transaction.load_counts([unpack_tokens(evicted.tokens)])
        trainer.transaction.subtract(evicted.label, counts, evicted.updates)
    superseded, replacement_id = entry.superseded, entry.superseded_by if entry.status == "replaced" else 0
    await trainer.set_status(entry, status, reason)
    with trainer.journal.editing(entry):
        entry.evicted_examples = entry.superseded = ()
    for previous in reversed(superseded):
        for other in await trainer.journal.get_entries([previous.entry_id]):
            if other.superseded_by != entry.id:
                continue
            if other.status == "replaced" and (
                successor := await _find_successor(trainer, other, entry, replacement_id)
            ):
                successor.superseded += (previous,)  # `other` stays replaced until its successor is withdrawn
                other.superseded_by = successor.id
                trainer.journal.touch(successor)
                trainer.journal.touch(other)
            else:
                await _restore(trainer, other, previous)


async def _find_successor(trainer: Trainer, replaced: Entry, withdrawn: Entry, replacement_id: int) -> Entry | None:
    """Return a later entry of the same owner on the same message that is still in force."""
    if replacement_id and replaced.is_owned_by(withdrawn.reporter):
        return next(iter(await trainer.journal.get_entries([replacement_id])), None)
    later = (entry for entry in await get_labels(trainer, [replaced.identity]) if entry.id > replaced.id)
    return next((entry for entry in later if entry.is_example and entry.is_owned_by(replaced.reporter)), None)


async def _subtract_updates(trainer: Trainer, entry: Entry) -> tuple[tuple[int, CountUpdate], ...]:
    """Subtract every update of `entry`, and every update of another example that it caused."""
    affected = [entry, *await trainer.journal.get_entries(entry.replayed_ids)]
    subtracted: list[tuple[int, CountUpdate]] = []
    for other, counts in zip(affected, await trainer.transaction.get_entry_counts(affected), strict=True):
        updates = [update for update in other.updates if other is entry or update.cause == entry.id]
        trainer.transaction.uncount(other, counts, updates)
        subtracted += [(other.id, update) for update in updates]
    entry.replayed_ids = ()
    return tuple(subtracted)


async def _restore(trainer: Trainer, entry: Entry, previous: PreviousStatus) -> None:
    await _subtract_updates(trainer, entry)
    await trainer.set_status(entry, previous.status, previous.status_reason)
    entry.superseded_by = previous.superseded_by
    if previous.updates is None:
        await trainer.replay([entry.id], [entry])
    for example_id, update in previous.updates or ():
        examples = {
            other.id: other
            for other in await trainer.journal.get_entries([example_id, update.cause])
            if other.is_example
        }
        if example_id in examples and (not update.cause or update.cause in examples):
            [counts] = await trainer.transaction.get_entry_counts([examples[example_id]])
            cause = examples.get(update.cause)
            trainer.transaction.count(examples[example_id], counts, update.sample_weight, cause, update.only_tokens)
