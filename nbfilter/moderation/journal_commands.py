"""The operator's commands on the journal: undo, release, drop and erase."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from nbfilter.config.users import OPERATOR
from nbfilter.errors import StoreUnavailable
from nbfilter.moderation import admission, suspension
from nbfilter.moderation.neighbors import build_report_sketch
from nbfilter.moderation.overrides import enforce_overrides
from nbfilter.moderation.processor import write_sketches
from nbfilter.store import records
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, LabelSource, Reporter
from nbfilter.store.status_reasons import StatusReason
from nbfilter.store.tombstones import get_owned_digest
from nbfilter.tokens import OPPOSITE
from nbfilter.training.replay import replay_after_change
from nbfilter.training.reverting import get_labels, withdraw
from nbfilter.training.runner import BATCH_SIZE, Runner, TransactionRunner
from nbfilter.training.trainer import Trainer


async def settle_model(runner: Runner, cause_ids: Sequence[int], updated_count: int) -> None:
    """Replay the examples after a large change, and then enforce the overrides that it has reversed."""

    async def enforce(trainer: Trainer) -> None:
        if causes := [
            entry for entry in await trainer.journal.get_entries(cause_ids[-BATCH_SIZE:]) if entry.is_example
        ]:
            await enforce_overrides(trainer, causes[-1])

    await replay_after_change(runner, cause_ids, updated_count)
    await runner.run(enforce)


async def undo_entries(runner: TransactionRunner, ids: Sequence[int]) -> int:
    """Remove the entries with `ids` and revert their updates. Return how many still existed."""
    removed: dict[int, tuple[str, bool]] = {}
    sketches: list[tuple[Entry, bytes]] = []

    async def undo_batch(batch: Sequence[int], trainer: Trainer) -> None:
        entries = await trainer.journal.get_entries(batch)
        removed.update((entry.id, (entry.reporter, bool(entry.updates or entry.replayed_ids))) for entry in entries)
        reports = {(entry.reporter, entry.identity) for entry in entries if entry.source is LabelSource.REPORT}
        await runner.store.layers.forget(list(reports))
        await trainer.transaction.get_entry_counts(entries)
        await trainer.journal.undone.load(get_owned_digest(entry.identity, entry.reporter) for entry in entries)
        dependent_ids = await admission.find_dependent_ids(trainer, entries)
        for entry in entries:
            await _remove_entry(trainer, entry)
        await admission.readmit_entries(trainer, dependent_ids)
        sketches.clear()
        for entry in await get_labels(trainer, [digest for _, digest in reports]):
            if entry.has_sketch and (entry.reporter, entry.identity) in reports:
                sketches.append((entry, await build_report_sketch(trainer, entry, unpack_tokens(entry.tokens))))

    newest_first = sorted(ids, reverse=True)
    for start in range(0, len(ids), BATCH_SIZE):
        await runner.run(partial(undo_batch, newest_first[start : start + BATCH_SIZE]))
        await write_sketches(runner.store, sketches)
    for owner in sorted({owner for owner, _ in removed.values()}):
        await runner.run(partial(admission.review_suspension, name=owner))
    # Later examples may have been easy only because of these. With none, the model is exactly as it was before.
    latest = await runner.store.model.newest(list(map(records.by_label, OPPOSITE)), BATCH_SIZE)
    later_ids = sorted(entry_id for entry_id in chain(*latest) if entry_id > min(ids, default=0))
    with contextlib.suppress(StoreUnavailable):  # the undo is complete, even if Redis is too full for more
        await settle_model(runner, later_ids, sum(was_counted for _, was_counted in removed.values()))
    return len(removed)


async def _remove_entry(trainer: Trainer, entry: Entry) -> None:
    await withdraw(trainer, entry, "personal", StatusReason.NONE)
    trainer.journal.remove(entry)
    if entry.route in ("site", "imap") or not entry.is_owned_by(OPERATOR):
        await trainer.journal.undone.add(get_owned_digest(entry.identity, entry.reporter), entry.label)
    if entry.is_validated and entry.source is LabelSource.REPORT:
        reporter = await trainer.journal.get_reporter(entry.reporter)
        reporter.report_count = max(reporter.report_count - 1, 0)
        reporter.unaudited_shift *= bool(reporter.report_count)
        trainer.journal.put_reporter(entry.reporter, reporter)


async def erase_entries(runner: TransactionRunner, user: str, resolve_user: Callable[[str], str]) -> int:
    """Undo the entries that `user` owns or wrote, and delete their reporter's record. Return the number of entries."""

    def is_users(entry: Entry) -> bool:
        return entry.is_owned_by(user) or entry.author == records.anonymous(user) or resolve_user(entry.author) == user

    async def delete_record(trainer: Trainer) -> None:
        trainer.state.pending_audits = [name for name in trainer.state.pending_audits if name != user]
        if await trainer.journal.get_reporter(user) != Reporter():
            trainer.journal.put_reporter(user, Reporter())

    await runner.run(delete_record)  # first, so that no suspension is reviewed
    ids = [entry.id async for entry in runner.store.model.walk_all() if is_users(entry)]
    return await undo_entries(runner, ids)


async def decide_held(runner: TransactionRunner, ids: Sequence[int], release: bool) -> int:
    """Add the held entries with `ids` to the shared model, or exclude them for good. Return how many were held."""

    async def decide_batch(batch: Sequence[int], trainer: Trainer) -> int:
        decided_count = 0
        for entry in await trainer.journal.get_entries(batch):
            if entry.status != "held":
                continue
            decided_count += 1
            with trainer.journal.editing(entry):
                entry.uses_quota = False
            if release:
                await admission.replace_earlier_labels(trainer, entry, entry)
                await trainer.train(entry, StatusReason.RELEASED)
                await suspension.set_suspension(trainer, entry.reporter)
            else:
                await trainer.set_status(entry, "personal" if entry.has_sketch else "ignored", StatusReason.DROPPED)
        return decided_count

    ids = sorted(ids)
    batches = (ids[start : start + BATCH_SIZE] for start in range(0, len(ids), BATCH_SIZE))
    return sum([await runner.run(partial(decide_batch, batch)) for batch in batches])
