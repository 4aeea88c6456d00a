"""How many times the default model counts an example, and which examples it replays.

An example is counted only until it reaches its margin, so a thousand easy examples cannot outweigh one hard one.
That is safe only because every example can be replayed later, when other updates have made it hard.
"""

import math
import random
from collections.abc import Mapping
from operator import attrgetter
from typing import Literal

from nbfilter.bayes.counts import Counts
from nbfilter.bayes.models import MODELS, Totals, smoothed_log
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.memo import Memo
from nbfilter.tokens import OPPOSITE, SIGN, Label

UpdateType = Literal["ordinary", "correction", "kept", "ruling"]
"""`kept` is ham from users' folders, added to a trained model. It is selected by having passed the filter, and no spam
comes with it, so the full margin would lower every score. `ruling` is only ever read from format 2."""

_scale = MODELS["default"].scale
# The change of a token's weight, by the number of added counts and then by its current count.
_gains = Memo[int, Memo[int, float]](
    lambda added: Memo(lambda count: smoothed_log(count + added) - smoothed_log(count), 10_000), 100
)


class Margin:
    """The score of an example's tokens, without the bias and signed so that positive agrees with `label`."""

    def __init__(self, counts: Counts, label: Label) -> None:
        self._sections = [
            (section, _scale(index, len(section)), SIGN[label] * sum([count.weight for count in section]))
            for index, section in enumerate(counts)
        ]
        self._get_count = attrgetter(label)

    def compute(self, added_weight: int) -> float:
        """Return the margin if the example were counted `added_weight` more times, which may be negative."""
        total = 0.0
        for section, scale, weight in self._sections:
            gain = sum(map(_gains[added_weight].__getitem__, map(self._get_count, section))) if added_weight else 0
            total += scale * (weight + gain)
        return total


def compute_sample_weight(
    counts: Counts, label: Label, update_type: UpdateType, prior_weight: int, totals: Totals
) -> int:
    """Return how many more counts take an example to its margin. It has been counted `prior_weight` times."""
    is_correction, margin = update_type == "correction", Margin(counts, label)
    limit = PARAMETERS.max_correction_weight if is_correction else PARAMETERS.max_sample_weight
    # With three times as much spam as ham, a ham may be counted three times as often over its lifetime.
    imbalance = totals.within_share(OPPOSITE[label]) / max(totals.within_share(label), 1)
    limit = min(limit, math.ceil(limit * min(max(imbalance, 1), PARAMETERS.max_boost)) - prior_weight)
    target_margin = PARAMETERS.kept_margin if update_type == "kept" else PARAMETERS.margin
    for weight in range(limit):
        if margin.compute(weight) >= (PARAMETERS.correction_margins[label] if is_correction else target_margin):
            if weight or not prior_weight:
                return weight
            # It may pass only on its own counts. One more count then helps new mail like it.
            return int(-PARAMETERS.margin <= margin.compute(-prior_weight) < PARAMETERS.holdout_margins[label])
    return max(limit, 0)


def compute_priority(digest: str, ordinal: int, is_report: bool) -> int:
    """Return the sort key of the `ordinal`-th example from one source. The lowest keys of a class are a fair sample.

    The key is random, but grows with `ordinal`: a mailbox's share of the sample grows as the square root of its size,
    and that of a user's reports as the logarithm of their number.
    """
    penalty = ordinal / PARAMETERS.user_share if is_report else math.sqrt(ordinal / PARAMETERS.mailbox_share)
    return int((int(digest[-6:], 16) + 1) * max(1, penalty))


def sample_indexes(seed: str, class_sizes: Mapping[Label, int]) -> list[tuple[Label, int]]:
    """Draw one index into each priority order, favouring low ones, so that no huge mailbox gets every replay."""
    rng, prefix = random.Random(seed), PARAMETERS.uniform_prefix

    def draw_index(size: int) -> int:
        return rng.randrange(size if size <= prefix else int(prefix * (size / prefix) ** rng.random()))

    return [(label, draw_index(size)) for label, size in class_sizes.items() if size]


def sample_epoch(seed: str, class_sizes: Mapping[Label, int], per_class: int) -> list[tuple[Label, int]]:
    """Draw up to `per_class` distinct indexes of each class, half of them the lowest, in shuffled order."""
    rng = random.Random(seed)
    indexes: list[tuple[Label, int]] = []
    for label, size in class_sizes.items():
        prefix = min(size, per_class // 2)
        drawn = [*range(prefix), *rng.sample(range(prefix, size), min(size, per_class) - prefix)]
        indexes += [(label, index) for index in drawn]
    rng.shuffle(indexes)
    return indexes
