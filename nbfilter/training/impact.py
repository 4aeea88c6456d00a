"""Trains on an entry, replays the examples that it threatens, and measures the harm that remains.

This is the "reject on negative impact" test (Nelson and others, 2008).
"""

from collections.abc import Sequence
from itertools import chain, repeat
from statistics import fmean
from typing import NamedTuple

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, id_in
from nbfilter.tokens import OPPOSITE, SIGN, Label, Tokens
from nbfilter.training.trainer import Trainer


class Impact(NamedTuple):
    shift: float = 0.0
    """The mean movement of the other class's examples toward the entry's label, before replay."""
    scores: tuple[tuple[float, float], ...] = ()
    """For the most threatened examples of other owners, the held-out score before and after."""


async def load_validation_sample(trainer: Trainer, label: Label) -> dict[int, Tokens]:
    """Return the tokens of the highest-priority examples of `label`, by entry id."""
    cache = trainer.token_cache
    if len(cache) > 4 * PARAMETERS.impact_sample_size:
        cache.clear()
    members = await trainer.journal.get_priority_sample(label, PARAMETERS.impact_sample_size)
    missing = {id_in(member): member for member in members if member not in cache}
    for entry in await trainer.journal.get_entries(list(missing)):
        cache[missing[entry.id]] = unpack_tokens(entry.tokens)
    return {id_in(member): cache[member] for member in members if member in cache}


async def train_with_impact(trainer: Trainer, entry: Entry, reason: str, related: Sequence[Entry] = ()) -> Impact:
    """Train on `entry`. `related` are examples of the other class to test besides the validation sample."""
    replay_ids = await trainer.sample_replays(entry)
    [counts] = await trainer.transaction.get_entry_counts([entry])
    old_weights = {count: count.weight for count in chain(*counts)}
    await trainer.add_example(entry, reason)
    if not entry.updates or not trainer.model.counts_as_needed:
        return Impact()
    sample = await load_validation_sample(trainer, OPPOSITE[entry.label])
    sample |= {other.id: unpack_tokens(other.tokens) for other in related}
    get_change, scale = {count.token: count.weight - old for count, old in old_weights.items()}.get, trainer.model.scale
    shifts = {  # a score is a sum, so its change needs only the weights that changed
        entry_id: sum(
            [scale(index, len(part)) * sum(map(get_change, part, repeat(0.0))) for index, part in enumerate(tokens)]
        )
        for entry_id, tokens in sample.items()
    }
    ranked_ids = sorted(shifts, key=lambda entry_id: -SIGN[entry.label] * shifts[entry_id])
    candidates = await trainer.journal.get_entries(ranked_ids[: PARAMETERS.neighbor_count])
    # Replaying the opposite label of the very same message would only cancel the update.
    candidates = [other for other in candidates if other.identity != entry.identity]
    excluded_owner = entry.reporter if entry.is_validated else None
    threatened = [other for other in candidates if other.is_example and other.reporter != excluded_owner]
    del threatened[PARAMETERS.threatened_replays + 1 :]
    await trainer.transaction.get_entry_counts(threatened + await trainer.journal.get_entries(replay_ids))  # one trip
    shifted = await trainer.score_examples(threatened, [other.sample_weight for other in threatened])
    await trainer.replay([other.id for other in threatened[: PARAMETERS.threatened_replays]] + replay_ids, [entry])
    after = await trainer.score_examples(threatened, [other.sample_weight for other in threatened])
    before = [score - shifts[other.id] for other, score in zip(threatened, shifted, strict=True)]
    return Impact(SIGN[entry.label] * fmean(shifts.values() or [0]), tuple(zip(before, after, strict=True)))
