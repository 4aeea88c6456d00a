"""Migrates a store of format 1 or 2, in one atomic step. Reads work on the old format, so only a writer calls this.

`Entry` converts the fields that depend on that entry alone while it is decoded.
"""

import asyncio
import os
from collections import Counter

import msgspec

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.similarity import compute_text_keys
from nbfilter.bayes.update_rule import compute_priority
from nbfilter.features.kinds import is_bounce, kind_of
from nbfilter.store.journal_transaction import JournalTransaction
from nbfilter.store.model_store import ModelStore
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import FORMAT, Entry, LabelSource, Reporter, State
from nbfilter.store.status_reasons import StatusReason

# Format 1 replayed only the latest 1,000 examples of each class.
_FORMAT_1_REPLAY_EPOCHS = 3


async def migrate_store(model_store: ModelStore) -> None:
    """Rewrite the journal, its index and the reporters' records. The counts do not change, and scans continue."""
    async with model_store.paused():
        raw_state = await model_store.raw_state()
        if (state := model_store.decode_state(raw_state)).format == FORMAT:
            return
        entries = [entry async for entry in model_store.walk_all()]
        if state.format == 1:
            state.pending_replay_epochs = _FORMAT_1_REPLAY_EPOCHS
        state.format, state.revision = FORMAT, os.urandom(8).hex()
        state.entries = state.held = state.journal_bytes = state.folded_bytes = 0
        state.examples, state.folded = {"spam": 0, "ham": 0}, {"spam": 0, "ham": 0}
        journal, ordinals = JournalTransaction(state, None), Counter[tuple[str, str]]()
        for entry in sorted(entries, key=lambda entry: entry.id):
            if entry.priority is None:
                _convert_format_1(entry, state, ordinals)
            _convert_format_2(entry, journal)
            journal.add(entry)
            await asyncio.sleep(0)  # lets the write lock be renewed
        _, additions = journal.take_writes()
        await model_store.replace(raw_state, additions, ("counts", "forgotten"), msgspec.json.encode(state))


def _convert_format_1(entry: Entry, state: State, ordinals: Counter[tuple[str, str]]) -> None:
    is_report = entry.route not in ("command", "imap", "dashboard")
    ordinals[source := (entry.reporter, "" if is_report else entry.label)] += 1
    ordinal = ordinals[source]
    entry.priority, entry.category = (
        compute_priority(entry.identity, ordinal, is_report),
        kind_of(unpack_tokens(entry.tokens)),
    )
    entry.store_age = min(entry.time - state.last_learned, 0)
    if is_report:
        is_suspended = entry.status == "held" and entry.status_reason == StatusReason.SUSPENDED
        entry.legacy_reporter = ordinal, 0.0, entry.time * is_suspended, False
    if entry.is_example:  # format 1 had only the totals of each class
        state.totals.add(entry.label, "", -1, is_surplus=False, is_correction=False)
        is_over_share = is_report and ordinal > PARAMETERS.user_share
        state.totals.add(entry.label, entry.category, 1, is_surplus=is_over_share, is_correction=entry.is_correction)


def _convert_format_2(entry: Entry, journal: JournalTransaction) -> None:
    if entry.legacy_reporter:
        report_count, unaudited_shift, suspended_at, _ = entry.legacy_reporter
        entry.legacy_reporter, entry.is_validated = None, True
        entry.is_over_share = report_count > PARAMETERS.user_share
        if entry.status != "folded":  # the reporter's latest entry decides
            journal.put_reporter(entry.reporter, Reporter(report_count, unaudited_shift, suspended_at))
    if entry.status != "folded":
        tokens = unpack_tokens(entry.tokens)
        entry.is_bounce = is_bounce(tokens)
        if not entry.is_validated or entry.source is not LabelSource.REPORT:
            entry.text_keys = entry.text_keys or compute_text_keys(tokens)
