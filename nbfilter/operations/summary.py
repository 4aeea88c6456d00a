"""How the filter has done over a period: volume, spam, reported mistakes, and shadow mode's comparison."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from nbfilter.errors import BadValue
from nbfilter.store import history
from nbfilter.store.opening import Store

_MOST_NAMES = 10
# The longest period that each length of a step is used for, and its name in `strftime`.
_STEPS = ((3 * 86400, "%Y-%m-%d %H:00"), (100 * 86400, "%Y-%m-%d"), (float("inf"), "%G week %V"))


@dataclass
class Mistakes:
    name: str
    good_tagged: int
    spam_missed: int


@dataclass
class Comparison:
    both_spam: int
    both_good: int
    only_nbfilter_spam: int
    only_other_spam: int
    nbfilter_right: int
    """By users' reports, where the two disagreed."""
    other_right: int
    both_wrong: int


@dataclass
class Step:
    name: str
    verdicts: dict[str, int]
    good_tagged: int
    spam_missed: int


@dataclass
class Summary:
    since: float
    until: float
    messages: int
    """Incoming."""
    outgoing: int
    verdicts: dict[str, int]
    spam_share: float | None
    rejected: int
    good_tagged: int
    spam_missed: int
    senders: list[Mistakes]
    users: list[Mistakes]
    shadow: Comparison | None
    steps: list[Step]


async def summarize(store: Store, since: float | None, until: float | None = None) -> Summary:
    """In whole hours. Without a start, of a week."""
    now = time.time()
    until = min(until or now, now)
    since = until - 7 * 86400 if since is None else since
    if since > until:
        raise BadValue("the period ends before it begins")
    if since < now - history.KEPT_DAYS * 86400:
        raise BadValue("counts are kept for a year, so the period cannot begin earlier than that")
    step_name = next(name for longest, name in _STEPS if until - since <= longest)
    steps: defaultdict[str, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for start, events in (await store.history.hours(since, until)).items():
        steps[time.strftime(step_name, time.localtime(start))].update(events)
        total.update(events)
    whole = _step("", total)
    messages = sum(whole.verdicts.values())
    return Summary(
        since // 3600 * 3600,
        until,
        messages,
        total["outgoing"],
        whole.verdicts,
        total["spam"] / messages if messages else None,
        total[f"{history.ACTION}reject"],
        whole.good_tagged,
        whole.spam_missed,
        _most_affected(total, history.SENDER),
        _most_affected(total, history.USER),
        _comparison(total),
        [_step(name, events) for name, events in steps.items()],
    )


def _step(name: str, events: Counter[str]) -> Step:
    return Step(name, history.incoming_in(events), events[f"{history.MISTAKE}ham"], events[f"{history.MISTAKE}spam"])


def _most_affected(events: Counter[str], prefix: str) -> list[Mistakes]:
    names = {field.split(":", 2)[2] for field in events if field.startswith(prefix)}
    rows = [Mistakes(name, events[f"{prefix}ham:{name}"], events[f"{prefix}spam:{name}"]) for name in names]
    return sorted(rows, key=lambda row: (-row.good_tagged - row.spam_missed, row.name))[:_MOST_NAMES]


def _comparison(events: Counter[str]) -> Comparison | None:
    scans = [events[history.SHADOW + pair] for pair in ("spam:spam", "ham:ham", "spam:ham", "ham:spam")]
    reports = [events[history.BORNE_OUT + who] for who in ("ours", "other", "neither")]
    return Comparison(*scans, *reports) if any(scans + reports) else None
