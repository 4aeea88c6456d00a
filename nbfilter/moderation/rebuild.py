"""Recomputes the counts from the stored examples, and validates users' unconfirmed reports again."""

import asyncio
import time

from nbfilter.moderation.admission import admit_entry, run_pending_audits
from nbfilter.moderation.overrides import enforce_overrides
from nbfilter.store.migration import migrate_store
from nbfilter.store.model_store import new_state
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, State
from nbfilter.store.transaction import ModelTransaction
from nbfilter.training.replay import replay_after_change
from nbfilter.training.runner import InMemoryRunner, TransactionRunner
from nbfilter.training.trainer import Trainer


async def rebuild_model(runner: TransactionRunner) -> State:
    """Replace the live model. The counts of evicted examples are dropped."""
    model_store = runner.store.model
    async with model_store.paused():
        await migrate_store(model_store)
        raw_state = await model_store.raw_state()
        old, state = model_store.decode_state(raw_state), new_state(model_store.model_name)
        for name in ("last_entry", "last_learned", "age", "tokenizer", "restored", "journal_commits", "forgotten"):
            setattr(state, name, getattr(old, name))
        trainer = Trainer(ModelTransaction(state), runner.config)
        for name, reporter in (await model_store.get_reporter_records()).items():
            trainer.journal.put_reporter(name, reporter)
        await _retrain(trainer, sorted([entry async for entry in model_store.walk_all()], key=lambda entry: entry.id))
        await model_store.replace(raw_state, trainer.transaction.take_writes(time.time())[1], ["undone"])
    return state


async def _retrain(trainer: Trainer, entries: list[Entry]) -> None:
    """Imports come first, shuffled by their digests. Then users' reports come in their original order."""
    reports = [entry for entry in entries if entry.has_sketch and entry.is_validated]
    imported = [entry for entry in entries if not (entry.has_sketch and entry.is_validated)]

    async def add_entry(entry: Entry) -> None:
        status, is_example = entry.status, entry.is_example
        entry.updates = entry.replayed_ids = entry.evicted_examples = ()
        entry.superseded = tuple(previous._replace(updates=None) for previous in entry.superseded)
        is_unconfirmed = is_example and entry.has_sketch and entry.uses_quota and not entry.status_reason
        entry.status = "personal" if is_example else status
        trainer.journal.add(entry)
        if is_unconfirmed:
            await admit_entry(trainer, entry, unpack_tokens(entry.tokens))
            await run_pending_audits(trainer)
        elif is_example:
            await trainer.train(entry, entry.status_reason)
            await trainer.set_status(entry, status, entry.status_reason)
        await asyncio.sleep(0)  # lets the write lock be renewed

    for entry in sorted(imported, key=lambda entry: entry.identity):
        await add_entry(entry)
    cause_ids = [entry.id for entry in imported if entry.status == "shared"]
    await replay_after_change(InMemoryRunner(trainer), cause_ids, len(imported))
    for entry in reports:
        await add_entry(entry)
    await enforce_overrides(trainer, None)
