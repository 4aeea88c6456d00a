"""The lowest threshold that keeps lost ham within a budget, with 95% confidence and no assumption about scores."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nbfilter.bayes.models import MAX_SCORE, log_odds, probability
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.evaluation.corpus import Sample
from nbfilter.evaluation.figures import scores_by_class
from nbfilter.evaluation.replay import Result, judged
from nbfilter.policy.decisions import Policy
from nbfilter.scanning.scoring import Scorer
from nbfilter.store.opening import Store
from nbfilter.store.records import by_message

DOUBT = 0.05


@dataclass
class Tuned:
    tag_above: float
    ham: int
    ham_lost: int
    ham_lost_bound: float
    """The share of ham lost is below this, with 95% confidence."""
    spam_caught: float


def ham_needed(budget: float) -> int:
    return math.ceil(math.log(DOUBT) / math.log1p(-budget))


def _at_most(losses: int, trials: int, rate: float) -> float:
    """The binomial distribution's CDF."""
    ways = math.lgamma(trials + 1)
    return math.fsum(
        math.exp(
            ways
            - math.lgamma(k + 1)
            - math.lgamma(trials - k + 1)
            + k * math.log(rate)
            + (trials - k) * math.log1p(-rate)
        )
        for k in range(losses + 1)
    )


def tune(results: Sequence[Result], budget: float) -> Tuned:
    results = [result for result in results if result.verdict != "untrained"]
    usable = sum(result.label == "ham" for result in results)
    if usable < ham_needed(budget):
        raise NbfilterError(
            f"the sample is too small: showing a loss of at most 1 in {1 / budget:,.0f} with 95% confidence takes "
            f"{ham_needed(budget):,} good messages scored by a trained model, and there are {usable:,}"
        )
    spam, ham = scores_by_class(results)
    allowed = bisect_left(range(len(ham)), True, key=lambda losses: _at_most(losses, len(ham), budget) > DOUBT) - 1
    score = ham[-1 - allowed]
    if score > MAX_SCORE - 1:
        raise NbfilterError("no threshold meets this budget: too much of the ham scores as certain spam")
    digits = 3 + int(abs(score) / math.log(10)) if score > -MAX_SCORE else 15
    threshold = round((math.floor(probability(score) * 10**digits) + 1) / 10**digits, digits)
    lost = len(ham) - bisect_left(ham, log_odds(threshold))
    steps = range(1, 1001)
    bound = bisect_left(steps, True, key=lambda step: _at_most(lost, len(ham), budget * step / 1000) <= DOUBT) + 1
    caught = 1 - bisect_left(spam, log_odds(threshold)) / len(spam)
    return Tuned(threshold, len(ham), lost, budget * bound / 1000, caught)


async def score_unseen(store: Store, samples: Iterable[Sample], config: Config) -> tuple[list[Result], int]:
    """The live model's results, and how many messages were left out because it has learned them."""
    scorer, policy = Scorer(store), Policy(config)
    results, known = [], 0
    for sample in samples:
        if any(await store.model.newest(list(map(by_message, sample.parsed.identities)), 1)):
            known += 1
        else:
            results.append(judged(policy, sample, await scorer.assess(sample.parsed)))
    return results, known
