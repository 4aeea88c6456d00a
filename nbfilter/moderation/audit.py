"""Measures what all of one user's labels together do to other users' mail. Each may be harmless, and the sum not."""

import math
from collections import Counter
from itertools import chain
from statistics import fmean

from nbfilter.bayes.counts import add
from nbfilter.bayes.models import Totals, probability
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.scoring import is_trained_category
from nbfilter.bayes.update_rule import compute_sample_weight
from nbfilter.store.records import Entry, id_in
from nbfilter.tokens import OPPOSITE, SIGN, Label
from nbfilter.training.trainer import Trainer


async def record_shift(trainer: Trainer, name: str, shift: float) -> None:
    """Add `shift` to the record of `name`, and request an audit once the sum is large enough."""
    reporter = await trainer.journal.get_reporter(name)
    # A label that moves nothing now can be counted by a later replay, so every 500th is audited in any case.
    reporter.unaudited_shift += max(shift, PARAMETERS.audit_shift / 500)
    if reporter.unaudited_shift >= PARAMETERS.audit_shift and trainer.model.counts_as_needed:
        reporter.unaudited_shift = 0
        trainer.state.pending_audits = sorted({*trainer.state.pending_audits, name})
    trainer.journal.put_reporter(name, reporter)


def find_harmful_label(added_errors: dict[Label, float], ham_categories: set[str], totals: Totals) -> Label | None:
    """Return the label whose reports exceed their limit. `ham_categories` are those of the user's ham labels."""
    # With little ham, any honest update moves much of it.
    small_sample_factor = max(1, math.sqrt(PARAMETERS.mature_ham_count / max(totals.within_share("ham"), 1)))
    if added_errors["ham"] > small_sample_factor * PARAMETERS.max_added_ham_errors:
        return "spam"
    # The first ham of a category must be accepted, although for a while it weakens every sign of spam that it shares.
    is_new = not all(is_trained_category(category, totals) for category in ham_categories)
    limit = PARAMETERS.max_added_spam_errors_new if is_new else PARAMETERS.max_added_spam_errors
    return "ham" if added_errors["spam"] > limit else None


async def measure_added_errors(trainer: Trainer, name: str, audited: list[Entry]) -> dict[Label, float]:
    """Return how much `audited` raises the error rate of each class, on a sample of examples not owned by `name`.

    Harm that replaying the sample would repair counts half, since later training does repair it. No count is changed.
    """
    journal = trainer.journal
    members = [
        member
        for label in OPPOSITE
        for member in await journal.get_priority_sample(label, PARAMETERS.audit_sample_size)
    ]
    sample = await journal.get_entries(list(map(id_in, sorted(members))))
    sample = [entry for entry in sample if entry.reporter != name and not entry.is_forgery]
    audited_ids = {entry.id for entry in audited}
    affected = await journal.get_entries(list(audited_ids.union(*(entry.replayed_ids for entry in audited))))
    entries = {entry.id: entry for entry in (*sample, *affected) if entry.is_example}
    counts = dict(zip(entries, await trainer.transaction.get_entry_counts(list(entries.values())), strict=True))
    added_weights: Counter[int] = Counter()

    def add_weight(entry: Entry, weight: int) -> None:
        if weight:
            added_weights[entry.id] += weight
            add(chain(*counts[entry.id]), entry.label, weight)

    async def measure_and_reset() -> dict[Label, float]:
        """A near miss counts in part, so that a small sample shows a small change."""
        scores = await trainer.score_examples(
            sample, [entry.sample_weight + added_weights[entry.id] for entry in sample]
        )
        errors: dict[Label, list[float]] = {"spam": [], "ham": []}
        for entry, score in zip(sample, scores, strict=True):
            errors[entry.label].append(probability(SIGN[entry.label] * (trainer.thresholds["spam"] - score)))
        for entry_id, weight in list(added_weights.items()):
            add_weight(entries[entry_id], -weight)
        min_size = PARAMETERS.audit_sample_size // 5
        return {label: fmean(values) if len(values) >= min_size else 0 for label, values in errors.items()}

    for entry in affected:
        updates = (update for update in entry.updates if entry.id in audited_ids or update.cause in audited_ids)
        add_weight(entry, -sum(update.sample_weight for update in updates if not update.only_tokens))
    without, current = await measure_and_reset(), await measure_and_reset()
    for entry in sample:
        arguments = entry.label, entry.update_type, entry.sample_weight, trainer.state.totals
        add_weight(entry, compute_sample_weight(counts[entry.id], *arguments))
    replayed = await measure_and_reset()
    return {label: (current[label] + replayed[label]) / 2 - without[label] for label in OPPOSITE}
