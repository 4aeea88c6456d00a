"""The daemon's counters. `docs/operations.md` explains each."""

import contextlib
import functools

import structlog
from prometheus_client import Counter, Histogram

from nbfilter.errors import BugReport

messages = functools.cache(Counter("nbfilter_messages", "Messages handled.", ["door", "verdict", "action"]).labels)
scan_seconds = Histogram(
    "nbfilter_scan_seconds", "Time from a whole message to its score.", buckets=[0.001, 0.0025, 0.01, 0.05, 0.25, 1, 5]
)
reports = Counter("nbfilter_reports", "Reported messages.", ["route", "result"])
errors = Counter("nbfilter_errors", "Failures, by what failed.", ["kind"])


def open_files() -> None:
    """Map this process's counter files now. The library would at the first count, when their directory may be gone."""
    for kind in ("bug", "store", "next_hop", "spool", "limit", "peer", "aliases"):
        errors.labels(kind).inc(0)  # an alert on an increase needs the zero, too


def note_failure(kind: str, event: str, **fields: object) -> None:
    errors.labels(kind).inc()
    structlog.get_logger().warning(event, **fields)


def note_bug(error: BaseException, **fields: object) -> None:
    log_bug(BugReport.from_exception(error), **fields)


def log_bug(bug: BugReport, **fields: object) -> None:
    """Never raises, since its callers are the handlers of last resort."""
    with contextlib.suppress(Exception):
        structlog.get_logger().error("bug", **bug._asdict(), **fields)
        errors.labels("bug").inc()
