"""The geometry of the dashboard's bar charts, in percent of the drawing."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbfilter.operations.summary import Step
from nbfilter.store.scan_records import ScanRecord

SCORE_RANGE = 15
VERDICTS = ("ham", "unsure", "spam", "untrained", "unscored")


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    verdict: str
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    peak: int


def _stacked(columns: Sequence[tuple[str, Mapping[str, int]]]) -> Chart:
    peak = max(sum(counts.values()) for _, counts in columns)
    width, bars = 100 / len(columns), []
    for position, (name, counts) in enumerate(columns):
        top = 100.0
        for verdict in filter(counts.get, VERDICTS):
            height = max(98 * counts[verdict] / peak, 0.6)
            top -= height
            bars.append(
                Bar(position * width, top, width * 0.85, height, verdict, f"{name}: {counts[verdict]} {verdict}")
            )
    return Chart(bars, peak)


def verdicts_over_time(steps: Sequence[Step]) -> Chart:
    return _stacked([(step.name, step.verdicts) for step in steps])


def mistakes_over_time(steps: Sequence[Step]) -> Chart:
    return _stacked([(step.name, {"ham": step.good_tagged, "spam": step.spam_missed}) for step in steps])


def score_position(score: float) -> float:
    return 50 + 50 * max(-SCORE_RANGE, min(score, SCORE_RANGE)) / SCORE_RANGE


def score_histogram(records: Sequence[ScanRecord]) -> Chart:
    bins: dict[int, Counter[str]] = {half: Counter() for half in range(-2 * SCORE_RANGE, 2 * SCORE_RANGE)}
    for record in records:
        if record.verdict != "unscored":
            bins[max(-2 * SCORE_RANGE, min(math.floor(2 * record.score), 2 * SCORE_RANGE - 1))][record.verdict] += 1
    return _stacked([(f"score {half / 2:g}", counts) for half, counts in bins.items()])
