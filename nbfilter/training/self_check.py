"""How the model would classify its own examples, and which categories of live mail it has too little ham of."""

import asyncio
import time
from dataclasses import dataclass

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.scoring import DEFAULT_SPAM_THRESHOLD, is_trained_category
from nbfilter.config.schema import Config
from nbfilter.store.opening import Store
from nbfilter.store.records import State, by_label, id_in
from nbfilter.store.transaction import ModelTransaction
from nbfilter.tokens import Label
from nbfilter.training.runner import BATCH_SIZE
from nbfilter.training.trainer import Trainer

# Imports have a few wrong labels, which the model rightly does not follow.
_MAX_ERROR_RATES: dict[Label, float] = {"ham": 0.05, "spam": 0.2}


@dataclass
class SelfCheckResult:
    """Its field names are keys of `status --json`."""

    ham_tagged: float
    """A share of the priority sample, like `spam_missed`."""
    spam_missed: float
    is_failing: bool

    def __str__(self) -> str:
        return f"{self.ham_tagged:.1%} of known good mail would be tagged, {self.spam_missed:.1%} of known spam missed"


@dataclass
class UndertrainedCategory:
    """Its field names are keys of `status --json`."""

    kind: str
    messages: int
    """In the last seven days."""
    ham_learned: int

    def __str__(self) -> str:
        return f"{self.kind}: {self.messages:,} messages this week, {self.ham_learned} good ones learned"


class SelfCheck:
    """Caches its result until the counts change."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._cached: tuple[str, SelfCheckResult] | None = None

    async def check_examples(self, state: State) -> SelfCheckResult:
        if self._cached is None or self._cached[0] != state.stamp:
            trainer = Trainer(ModelTransaction(state, self._store.model), self._config)
            rates = {label: await self._compute_error_rate(trainer, label) for label in _MAX_ERROR_RATES}
            is_failing = trainer.is_trained and any(rates[label] > limit for label, limit in _MAX_ERROR_RATES.items())
            self._cached = state.stamp, SelfCheckResult(rates["ham"], rates["spam"], is_failing)
        return self._cached[1]

    async def _compute_error_rate(self, trainer: Trainer, label: Label) -> float:
        ids = list(map(id_in, await trainer.journal.get_priority_sample(label, BATCH_SIZE)))
        if not ids:  # format 1 has no priority order
            [ids] = await self._store.model.newest([by_label(label)], 100_000)
            ids = ids[:: len(ids) // BATCH_SIZE + 1]
        # A stricter threshold misses more spam by the operator's choice, which is no fault of the model.
        threshold, error_count = min(trainer.thresholds["spam"], DEFAULT_SPAM_THRESHOLD), 0
        for start in range(0, len(ids), 50):
            entries = [
                entry for entry in await trainer.journal.get_entries(ids[start : start + 50]) if not entry.is_forgery
            ]
            error_count += sum(
                (score >= threshold) != (label == "spam") for score in await trainer.score_examples(entries)
            )
            await asyncio.sleep(0)
        return error_count / max(len(ids), 1)

    async def find_undertrained_categories(self, state: State) -> list[UndertrainedCategory]:
        """Return those that are at least 1% of this week's mail, the most common first."""
        live = await self._store.history.kinds(time.time(), 7)
        min_count = max(PARAMETERS.min_category_ham, live.total() / 100)
        return [
            UndertrainedCategory(category, message_count, state.totals.ham_kinds.get(category, 0))
            for category, message_count in live.most_common()
            if message_count >= min_count and not is_trained_category(category, state.totals)
        ]
