"""The pages that list reports, and undo, release or drop them after a preview."""

from typing import cast

from aiohttp import web

from nbfilter.errors import BadValue
from nbfilter.mail.normalization import normalize
from nbfilter.operations import journal
from nbfilter.operations.journal import Verb, Wanted
from nbfilter.operations.search import find_by_id
from nbfilter.training.runner import TransactionRunner
from nbfilter.web.forms import Form, Page, Redirect, numbers_in, own_page, period_in, text_in
from nbfilter.web.mail_pages import ROWS

_SELECTORS = ("reporter", "message", "entry", "since", "until")


class JournalPages:
    def __init__(self, runner: TransactionRunner) -> None:
        self._runner, self._store, self._config = runner, runner.store, runner.config

    async def journal(self, request: web.Request, form: Form) -> Page:
        values = {"only_held": request.path == "/held", "selectors": _selectors_in(request)}
        try:
            wanted = await self._wanted(request)
            wanted.only_held = request.path == "/held"
            wanted.before = next(iter(numbers_in(request.query.get("before", ""))), None)
            rows = await journal.select(self._store, self._config, wanted, ROWS + 1)
        except BadValue as error:
            return Page("journal.html", values | {"mistake": str(error)}, 400)
        older = request.rel_url.update_query(before=rows[ROWS - 1].entry.id) if rows[ROWS:] else None
        return Page("journal.html", values | {"rows": rows[:ROWS], "older": older})

    async def preview(self, request: web.Request, form: Form) -> Page | Redirect:
        verb, back = cast(Verb, request.match_info["verb"]), own_page(request.query.get("back", ""), "/journal")
        if (wanted := await self._wanted(request)).is_everything and verb == "undo":
            raise BadValue("say what to undo: a reporter, a message, numbers or a period")
        if not (rows := await journal.select(self._store, self._config, wanted, verb=verb)):
            return Redirect(back, journal.outcome(verb, 0, len(wanted.ids)))
        return Page("confirm.html", {"verb": verb, "rows": rows, "described": journal.describe(rows), "back": back})

    async def act(self, request: web.Request, form: Form) -> Redirect:
        """On the very entries that the preview showed."""
        verb, ids = cast(Verb, request.match_info["verb"]), numbers_in(text_in(form, "entries"))
        done = await journal.carry_out(self._runner, verb, ids)
        return Redirect(own_page(text_in(form, "back"), "/journal"), journal.outcome(verb, done, len(ids)))

    async def _wanted(self, request: web.Request) -> Wanted:
        given, identities = _selectors_in(request), []
        if "message" in given:
            if not (record := await find_by_id(self._store, given["message"])):
                raise BadValue("no message on record has that id")
            identities = [record.identity]
        return Wanted(given.get("reporter"), identities, numbers_in(given.get("entry", "")), *period_in(request))


def _selectors_in(request: web.Request) -> dict[str, str]:
    return {name: value for name in _SELECTORS if (value := normalize(request.query.get(name, "")).strip())}
