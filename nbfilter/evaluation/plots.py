"""The geometry of the report's plots, which its template draws as SVG."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbfilter.evaluation.figures import WARM_UP, percent, reliability, scores_by_class
from nbfilter.evaluation.replay import Result

WIDTH, HEIGHT = 300, 190
_SCORE_RANGE, _SCORE_BIN = 40, 2

Points = Sequence[tuple[float, float]]


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]
    """From its start to its end."""
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        start, end = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return (self.scale(max(self.ticks[0], min(value, self.ticks[-1]))) - start) / (end - start)


class Series(NamedTuple):
    name: str
    style: str
    points: Points


class Plot(NamedTuple):
    title: str
    x: Axis
    y: Axis
    series: list[Series]

    def path(self, points: Points) -> str:
        places = (f"{WIDTH * self.x.share(x):.0f},{HEIGHT * (1 - self.y.share(y)):.0f}" for x, y in points)
        return " ".join(dict.fromkeys(places))


def plots(results: Sequence[Result], tag_score: float) -> list[Plot]:
    return [_roc(results), _learning(results), _scores(results, tag_score), _reliability(results)]


def _ticks_to(most: float) -> list[float]:
    step = next(each * 10**power for power in range(10) for each in (1, 2, 5) if 4 * each * 10**power >= most)
    return [step * count for count in range(5)]


def _roc(results: Sequence[Result]) -> Plot:
    spam, ham = scores_by_class(results)
    caught = [100 - 100 * bisect_right(spam, score) / len(spam) for score in reversed(ham)]
    points = [(100 * (rank + step) / len(ham), share) for rank, share in enumerate(caught) for step in (0, 1)]
    x = Axis("Good mail tagged, %", [0.01, 0.1, 1, 10, 100], math.log)
    return Plot("ROC curve", x, Axis("Spam caught, %", [0, 25, 50, 75, 100]), [Series("", "ham", points)])


def _learning(results: Sequence[Result]) -> Plot:
    step, series = max(len(results) // 15, 20), []
    for label, name in (("spam", "Spam missed"), ("ham", "Good mail tagged")):
        points = []
        for end in range(step, len(results) + 1, step):
            judged = [each for each in results[end - step : end] if each.label == label and each.verdict != "untrained"]
            if (wrong := percent([(each.verdict == "spam") != (label == "spam") for each in judged])) is not None:
                points.append((end, wrong))
        series.append(Series(name, label, points))
    y = Axis(
        f"Mistakes in the last {step}, %", _ticks_to(max((y for each in series for _, y in each.points), default=1))
    )
    return Plot("Learning curve, at your thresholds", Axis("Messages seen", _ticks_to(len(results))), y, series)


def _scores(results: Sequence[Result], tag_score: float) -> Plot:
    series, starts = [], range(-_SCORE_RANGE, _SCORE_RANGE, _SCORE_BIN)
    for scores, name, style in zip(scores_by_class(results), ("Spam", "Good mail"), ("spam", "ham"), strict=True):
        bins = Counter(max(starts[0], min(score // _SCORE_BIN * _SCORE_BIN, starts[-1])) for score in scores)
        series.append(Series(name, style, [(x + side, bins[x]) for x in starts for side in (0, _SCORE_BIN)]))
    y = Axis("Messages", [0, *(10**power for power in range(1, len(str(len(results))) + 1))], math.log1p)
    series.append(Series("tag_above", "guide", [(tag_score, 0), (tag_score, y.ticks[-1])]))
    return Plot("Scores", Axis("Log-odds of spam", range(-_SCORE_RANGE, _SCORE_RANGE + 1, 20)), y, series)


def _reliability(results: Sequence[Result]) -> Plot:
    is_warm, ticks = len(results) > WARM_UP, [0, 25, 50, 75, 100]
    points = [(100 * each.predicted, 100 * each.observed) for each in reliability(results[WARM_UP * is_warm :])]
    series = [Series("Found", "ham", points), Series("Perfect", "guide", [(0, 0), (100, 100)])]
    title = f"Reliability after {WARM_UP:,} messages" if is_warm else "Reliability"
    return Plot(title, Axis("Probability given, %", ticks), Axis("Share that was spam, %", ticks), series)
