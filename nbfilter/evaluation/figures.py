"""Ranking, errors and calibration of a run. Shares are in percent."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from nbfilter.bayes.models import probability
from nbfilter.errors import NbfilterError
from nbfilter.evaluation.replay import Result

WARM_UP = 1000
"""Messages left out of the calibration figures."""
_COSTS = {"spam": 1, "ham": 9}


@dataclass
class Figures:
    spam: int
    ham: int
    one_minus_roca: float
    missed_at_ham_lost_0_1: float
    missed_at_ham_lost_1: float
    untrained: int
    """Messages that came before the first verdict, and are left out of the next three."""
    ham_flagged: float | None
    spam_missed: float | None
    unsure: float | None
    calibration_error: float | None
    spam_among_sure: float | None
    """Of the mail given 99% or more."""
    cost: float | None
    """Missed spam plus nine times the good mail flagged, for each 1,000 messages that got a verdict."""
    reports: dict[str, int]
    """What became of users' reports."""


class Bin(NamedTuple):
    messages: int
    predicted: float
    observed: float


def scores_by_class(results: Sequence[Result]) -> tuple[list[float], list[float]]:
    """(spam, ham), each sorted."""
    spam, ham = (sorted(result.score for result in results if result.label == label) for label in ("spam", "ham"))
    if not spam or not ham:
        raise NbfilterError(f"both classes are needed, but there are {len(spam)} spam and {len(ham)} ham")
    return spam, ham


def reliability(results: Sequence[Result]) -> list[Bin]:
    """Ten bins of equal width, less the empty ones."""
    bins: list[list[tuple[float, bool]]] = [[] for _ in range(10)]
    for result in results:
        chance = probability(result.score)
        bins[min(int(chance * 10), 9)].append((chance, result.label == "spam"))
    return [Bin(len(rows), *map(fmean, zip(*rows, strict=True))) for rows in bins if rows]


def percent(flags: Sequence[bool]) -> float | None:
    return 100 * fmean(flags) if flags else None


def figures(results: Sequence[Result], reports: Mapping[str, int] | None = None) -> Figures:
    spam, ham = scores_by_class(results)
    ranked_right = sum(bisect_left(ham, score) + bisect_right(ham, score) for score in spam) / 2

    def missed(ham_lost: float) -> float:
        return 100 * bisect_right(spam, ham[-1 - int(len(ham) * ham_lost)]) / len(spam)

    judged = [result for result in results if result.verdict != "untrained"]
    costs = [_COSTS[result.label] * ((result.verdict == "spam") != (result.label == "spam")) for result in judged]
    warm = results[WARM_UP:]
    gaps = sum(each.messages * abs(each.predicted - each.observed) for each in reliability(warm))
    return Figures(
        len(spam),
        len(ham),
        100 * (1 - ranked_right / len(spam) / len(ham)),
        missed(0.001),
        missed(0.01),
        len(results) - len(judged),
        percent([result.verdict == "spam" for result in judged if result.label == "ham"]),
        percent([result.verdict != "spam" for result in judged if result.label == "spam"]),
        percent([result.verdict == "unsure" for result in judged]),
        100 * gaps / len(warm) if warm else None,
        percent([result.label == "spam" for result in warm if probability(result.score) >= 0.99]),
        1000 * fmean(costs) if costs else None,
        dict(reports or {}),
    )


def describe(found: Figures) -> list[tuple[str, str]]:
    def share(value: float | None) -> str:
        return "too little mail" if value is None else f"{value:.2f}%"

    return [
        ("Messages", f"{found.spam:,} spam, {found.ham:,} ham"),
        ("(1-ROCA)%", f"{found.one_minus_roca:.4f}"),
        ("Spam missed at 0.1% of ham lost", share(found.missed_at_ham_lost_0_1)),
        ("Spam missed at 1% of ham lost", share(found.missed_at_ham_lost_1)),
        ("Passed before the first verdict", f"{found.untrained:,}"),
        ("Then, at your thresholds: ham flagged", share(found.ham_flagged)),
        ("Then, at your thresholds: spam missed", share(found.spam_missed)),
        ("Then, at your thresholds: unsure", share(found.unsure)),
        ("Then: missed + 9 × flagged, per 1,000", "too little mail" if found.cost is None else f"{found.cost:.1f}"),
        (f"Calibration error after {WARM_UP:,} messages", share(found.calibration_error)),
        ("Spam among those given 99% or more", share(found.spam_among_sure)),
        *((f"Users' reports: {result}", f"{count:,}") for result, count in sorted(found.reports.items())),
    ]
