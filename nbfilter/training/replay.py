"""Replay epochs after a large change, so that the model does not depend on the order of its examples."""

from collections.abc import Sequence
from functools import partial

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.update_rule import sample_epoch
from nbfilter.training.runner import BATCH_SIZE, Runner, TransactionRunner
from nbfilter.training.trainer import Trainer


async def replay_after_change(runner: Runner, cause_ids: Sequence[int], updated_count: int) -> None:
    """Replay in proportion to `updated_count`. Undoing all entries in `cause_ids` reverts the resulting updates."""
    per_class = PARAMETERS.mailbox_share + PARAMETERS.replays_per_update * updated_count
    for epoch in range(PARAMETERS.max_replay_epochs if updated_count and cause_ids else 0):
        if await _replay_epoch(runner, cause_ids, per_class, epoch) < 0.01:
            break


async def replay_pending_epochs(runner: TransactionRunner) -> bool:
    """Complete the upgrade of an older store, and return whether it needed one. It can be interrupted and repeated."""

    async def decrement_pending_epochs(trainer: Trainer) -> None:
        trainer.state.pending_replay_epochs = max(trainer.state.pending_replay_epochs - 1, 0)

    async def get_pending_epochs(trainer: Trainer) -> tuple[int, int]:
        return trainer.state.pending_replay_epochs, max(trainer.state.examples.values())

    if not (await runner.store.model.state()).is_upgrading:
        return False
    while (pending := await runner.run(get_pending_epochs))[0]:
        await _replay_epoch(runner, (), pending[1], pending[0])
        await runner.run(decrement_pending_epochs)
    return True


async def _replay_epoch(runner: Runner, cause_ids: Sequence[int], per_class: int, epoch: int) -> float:
    """Return the share of the replayed examples that were updated."""

    async def sample_ids(trainer: Trainer) -> list[int]:
        if not trainer.model.counts_as_needed:
            return []
        await trainer.journal.load_orders()
        class_sizes = trainer.state.examples
        return await trainer.journal.get_example_ids(sample_epoch(f"{class_sizes} {epoch}", class_sizes, per_class))

    async def replay_batch(start: int, trainer: Trainer) -> int:
        offset = start % max(len(cause_ids), 1)
        causes = await trainer.journal.get_entries([*cause_ids[offset:], *cause_ids[:offset]][:BATCH_SIZE])
        causes = [entry for entry in causes if entry.status == "shared"]
        if cause_ids and not causes:  # they have been undone meanwhile
            return 0
        return await trainer.replay(ids[start : start + BATCH_SIZE], causes)

    ids = await runner.run(sample_ids)
    updated_counts = [await runner.run(partial(replay_batch, start)) for start in range(0, len(ids), BATCH_SIZE)]
    return sum(updated_counts) / max(len(ids), 1)
