"""The pages on how the filter is doing."""

import time

from aiohttp import web

from nbfilter.bayes.models import log_odds
from nbfilter.config.schema import Config
from nbfilter.errors import BadValue
from nbfilter.operations.periods import parse_probability
from nbfilter.operations.summary import summarize
from nbfilter.operations.what_if import moved_by
from nbfilter.policy.decisions import Policy
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import Query
from nbfilter.web import charts
from nbfilter.web.forms import Form, Page, period_in
from nbfilter.web.health import Health

_RECENT_SCANS = 2000


class OverviewPages:
    def __init__(self, store: Store, config: Config, health: Health) -> None:
        self._store, self._config, self._health = store, config, health
        self._thresholds = Policy(config).thresholds

    async def overview(self, request: web.Request, form: Form) -> Page:
        status = await self._health.status()
        records = [
            each for each in await self._store.scans.search(Query(), _RECENT_SCANS) if each.verdict != "outgoing"
        ]
        values = {
            "status": status,
            "problems": await self._health.problems(),
            "over_time": charts.verdicts_over_time((await summarize(self._store, time.time() - 47 * 3600)).steps),
            "histogram": charts.score_histogram(records),
            "marks": {name: charts.score_position(at) for name, at in self._thresholds._asdict().items() if at < 1000},
            "scanned": len(records),
            "tag_above": request.query.get("tag_above", f"{100 * self._config.policy.tag_above:.10g}%"),
        }
        if "tag_above" not in request.query:
            return Page("overview.html", values)
        try:
            trial = parse_probability(request.query["tag_above"])
        except BadValue as error:
            return Page("overview.html", values | {"mistake": str(error)}, 400)
        values |= {"trial": charts.score_position(log_odds(trial)), "is_lower": trial < self._config.policy.tag_above}
        return Page("overview.html", values | {"moved": moved_by(trial, records, self._config)})

    async def summary(self, request: web.Request, form: Form) -> Page:
        try:
            since, until = period_in(request)
            found = await summarize(self._store, since, until)
        except BadValue as error:
            return Page("summary.html", {"mistake": str(error)}, 400)
        volume, mistakes = charts.verdicts_over_time(found.steps), charts.mistakes_over_time(found.steps)
        return Page("summary.html", {"summary": found, "volume": volume, "mistakes": mistakes})
