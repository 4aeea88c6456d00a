"""Reports and verdicts, as several commands print them."""

from collections.abc import Sequence

from nbfilter.bayes.decision import Decision
from nbfilter.cli.output import print_table
from nbfilter.operations.journal import Row
from nbfilter.operations.periods import local_time


def print_reports(rows: Sequence[Row]) -> None:
    def cells(row: Row) -> list[object]:
        entry = row.entry
        standing = row.status_text
        standing += "" if row.probability is None else f" (model: {row.probability:.1%} spam)"
        who = [entry.id, local_time(entry.time), entry.reporter]
        return [*who, entry.label, entry.route, entry.sample_weight, standing, entry.author[:40], entry.subject[:50]]

    headings = ["Entry", "Time", "Reporter", "Label", "Route", "Counted", "Standing", "From", "Subject"]
    print_table(headings, map(cells, rows), right=(0, 5))


def verdict_line(decision: Decision) -> str:
    reason = "" if decision.reason in ("bayes", "") else f" ({decision.reason})"
    return f"{decision.verdict:<6} {decision.probability:6.1%}  score {decision.score:+6.2f}{reason}"
