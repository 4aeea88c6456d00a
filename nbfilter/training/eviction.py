"""Keeps the store within its budgets, in steps small enough that no scan waits for one."""

import heapq
import math
import time

from nbfilter.bayes.impersonation import COUNTER_PREFIX
from nbfilter.config.users import Users
from nbfilter.store import records
from nbfilter.store.budgets import agree_on_budgets
from nbfilter.store.records import TOKEN_BYTES, Entry, EvictedExample, LabelSource, anonymous, read_tally
from nbfilter.tokens import OPPOSITE, Label
from nbfilter.training.runner import BATCH_SIZE, TransactionRunner
from nbfilter.training.trainer import Trainer

MIN_KEPT_PER_CLASS = 1000
"""Whatever the budget, this many of the latest entries can be undone, and as many anonymized ones are replayed."""
AGE_STEP_SECONDS = 600
_HALF_LIFE_DAYS = 180


class Evictor:
    def __init__(self, runner: TransactionRunner) -> None:
        self._runner, self._model_store, self._budget = runner, runner.store.model, runner.config.storage
        self._users = Users(runner.config.feedback)
        self._cursor = 0
        self._age_seen: tuple[float, float] | None = None

    async def run_step(self) -> bool:
        """Return whether there may be more to do."""
        self._budget = await agree_on_budgets(self._runner.store.redis, self._runner.config)
        await self._runner.run(self._advance_uptime)
        return any([await self._runner.run(job) for job in (self._anonymize, self._evict, self._prune_tokens)])

    async def _advance_uptime(self, trainer: Trainer) -> None:
        """Add elapsed monotonic time to `state.age`. If another host has changed it, restart the interval."""
        state, now = trainer.state, time.monotonic()
        if self._age_seen is None or self._age_seen[0] != state.age:
            self._age_seen = state.age, now
        elif state.last_entry and (elapsed := now - self._age_seen[1]) >= AGE_STEP_SECONDS:
            state.age += elapsed

    async def _anonymize(self, trainer: Trainer) -> bool:
        """Remove the names from old examples, and delete other old entries. Neither can be undone afterwards."""
        journal, state, budget_bytes = trainer.journal, trainer.state, self._budget.journal_megabytes * 1e6

        def is_due(entry: Entry) -> bool:
            is_over_budget = state.journal_bytes - state.folded_bytes > budget_bytes - min(
                state.folded_bytes, budget_bytes / 2
            )
            return is_over_budget or state.age - entry.store_age > self._budget.journal_days * 86400

        if not any(map(is_due, await journal.get_entries(await self._model_store.oldest(records.ALL, 1)))):
            return False
        keys = [*map(records.by_label, OPPOSITE), records.ALL]
        kept_ids = set[int]().union(*await self._model_store.newest(keys, MIN_KEPT_PER_CLASS))
        oldest_ids = await self._model_store.oldest(records.ALL, len(kept_ids) + BATCH_SIZE)
        due_ids = [entry_id for entry_id in oldest_ids if entry_id not in kept_ids][:BATCH_SIZE]
        for entry in filter(is_due, await journal.get_entries(due_ids)):
            if entry.status != "shared":
                journal.remove(entry)
                continue
            with journal.editing(entry):
                entry.reporter, entry.author = anonymous(entry.reporter), anonymous(self._users.resolve(entry.author))
                entry.status, entry.subject, entry.time, entry.uses_quota = "folded", "", 0, False
                entry.replayed_ids = entry.evicted_examples = entry.superseded = ()
                entry.text_keys = entry.text_keys if entry.source is LabelSource.OVERRIDE else ()
        return trainer.transaction.is_changed

    async def _evict(self, trainer: Trainer) -> bool:
        """Delete the lowest-priority anonymized examples of the larger class. Their counts remain."""
        journal, state, budget_bytes = trainer.journal, trainer.state, self._budget.journal_megabytes * 1e6

        def is_due(label: Label) -> bool:
            is_over_budget = state.journal_bytes > budget_bytes and state.folded_bytes > budget_bytes / 2
            return is_over_budget and state.folded[label] > MIN_KEPT_PER_CLASS

        if not is_due(label := max(state.folded, key=state.folded.__getitem__)):
            return False
        [entry_ids] = await self._model_store.newest([records.folded(label)], BATCH_SIZE)
        entries = await journal.get_entries(entry_ids[::-1])
        await journal.evicted.load(entry.identity for entry in entries)
        await journal.get_entries([update.cause for entry in entries for update in entry.updates])
        for entry in entries:
            if is_due(label):
                await journal.evicted.add(entry.identity, label, replaces_opposite=True)
                journal.remove(entry)
                await _copy_updates_to_causes(trainer, entry)
        return trainer.transaction.is_changed

    async def _prune_tokens(self, trainer: Trainer) -> bool:
        """Delete the least useful fifth of a sample of the tokens. The hash's order makes any range a fair sample."""
        excess = trainer.state.totals.vocabulary - int(self._budget.model_megabytes * 1e6 / TOKEN_BYTES)
        if excess <= 0:
            return False
        self._cursor, sample = await self._model_store.scan("counts", self._cursor, 10 * BATCH_SIZE)
        today = time.time() // 86400

        def get_usefulness(token: bytes) -> tuple[bool, float]:
            """Frequency times informativeness, decayed by age. Sender counters are decisive, so they are last."""
            spam, ham, _, day = read_tally(sample[token])
            information = abs(math.log((spam + 1) / (ham + 1))) + 0.5
            decay = math.exp2(-max(today - day, 0) / _HALF_LIFE_DAYS)
            return token.startswith(COUNTER_PREFIX), (spam + ham) * information * decay

        await trainer.transaction.prune(heapq.nsmallest(min(excess, len(sample) // 5 + 1), sample, key=get_usefulness))
        return True


async def _copy_updates_to_causes(trainer: Trainer, evicted: Entry) -> None:
    """An entry that caused an update of `evicted` must still be able to revert it."""
    for cause in await trainer.journal.get_entries(list({update.cause for update in evicted.updates})):
        if cause.status != "folded":
            updates = tuple(update for update in evicted.updates if update.cause == cause.id)
            with trainer.journal.editing(cause):
                cause.evicted_examples += (EvictedExample(evicted.label, evicted.tokens, updates),)
