"""One run of `nbfilter learn`: batches of label events, and the replay that ends it."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from nbfilter.config.schema import Config
from nbfilter.moderation.admission import run_pending_audits
from nbfilter.moderation.events import LabelEvent, LabelResult
from nbfilter.moderation.journal_commands import settle_model
from nbfilter.moderation.processor import submit_labels
from nbfilter.moderation.repeats import assign_owner
from nbfilter.store.opening import Store
from nbfilter.store.records import Entry, LabelSource, State
from nbfilter.training.runner import Runner, TransactionRunner
from nbfilter.training.trainer import Trainer


class ImportTotals:
    """The results of one run, and the replay that they require."""

    def __init__(self, runner: Runner, state: State, config: Config) -> None:
        """`state` is that of the model before the run."""
        self._runner = runner
        self.is_empty = not (state.totals.spam or state.totals.ham)
        self.is_bootstrap = min(state.totals.spam, state.totals.ham) < config.policy.min_training
        self.outcomes: Counter[str] = Counter()
        self.replaced_overrides: list[Entry] = []
        self._trained_ids: list[int] = []
        self._updated_count = 0

    def add_result(self, result: LabelResult) -> None:
        entry = result.entry
        self.outcomes[result.outcome] += 1
        self.replaced_overrides += result.replaced_overrides
        if entry is None or not entry.is_example or result.outcome == "known":
            return
        self._trained_ids.append(entry.id)
        # A report or a correction has replayed the examples that it threatens, as on any other route.
        is_report = entry.is_validated and entry.source is LabelSource.REPORT
        self._updated_count += bool(entry.updates) and entry.update_type == "ordinary" and not is_report

    async def settle(self) -> None:
        await settle_model(self._runner, self._trained_ids, self._updated_count)
        self._updated_count = 0
        await self._runner.run(run_pending_audits)  # only now, since one class at a time leaves the model unbalanced


class ImportRun(ImportTotals):
    def __init__(self, runner: TransactionRunner, state: State, includes_undone: bool) -> None:
        super().__init__(runner, state, runner.config)
        self._transaction_runner = runner
        self._validated_outcomes: dict[int, str] = {}
        # Whoever has undone everything is starting again.
        self._includes_undone = includes_undone or self.is_empty

    async def submit(self, events: list[LabelEvent]) -> list[LabelResult]:
        for event in events:
            event.is_bootstrap = self.is_bootstrap and event.source <= LabelSource.REPORT
            event.respects_undo &= not self._includes_undone
        results = await submit_labels(self._transaction_runner, events)
        for result in results:
            self.add_result(result)
            if result.entry and result.entry.is_validated and result.outcome not in ("known", "refreshed"):
                self._validated_outcomes[result.entry.id] = result.outcome
        if any(event.needs_validation and event.source is LabelSource.REPORT for event in events):
            await self._runner.run(run_pending_audits)
        return results

    async def recount_outcomes(self) -> None:
        """A later label or an audit can take an entry out of the shared model after its outcome was counted."""
        for entry in await self._transaction_runner.store.model.entries(list(self._validated_outcomes)):
            if not entry.is_example:
                self.outcomes[self._validated_outcomes[entry.id]] -= 1
                self.outcomes["ignored" if entry.status == "replaced" else entry.status] += 1

    async def assign_owner(self, owner: str, entry_ids: list[int]) -> None:
        async def assign_all(trainer: Trainer) -> None:
            for entry in await trainer.journal.get_entries(entry_ids):
                assign_owner(trainer, entry, owner)

        await self._runner.run(assign_all)


@contextlib.asynccontextmanager
async def start_import(store: Store, config: Config, includes_undone: bool = False) -> AsyncIterator[ImportRun]:
    runner = TransactionRunner(store, config, is_bulk=True)
    run = ImportRun(runner, await store.model.state(), includes_undone)  # refuses another model's store at once
    try:
        yield run
    finally:  # an interrupted import is as unbalanced as any
        await run.settle()
    await run.recount_outcomes()
