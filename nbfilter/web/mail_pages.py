"""The pages that find a message, explain it, and correct its verdict."""

import io
import math
from itertools import islice

from aiohttp import web

from nbfilter.errors import BadValue
from nbfilter.feedback.intake import log_report
from nbfilter.mail.pasted import as_message
from nbfilter.mailboxes.formats import messages_in
from nbfilter.operations import search
from nbfilter.operations.cases import Cases, TokensGone
from nbfilter.operations.corrections import correct
from nbfilter.operations.journal import message_of
from nbfilter.store.scan_records import STATES, Query, ScanRecord
from nbfilter.tokens import Label
from nbfilter.training.runner import TransactionRunner
from nbfilter.web.forms import Form, Page, Redirect, own_page, period_in, text_in

ROWS = 50


class MailPages:
    def __init__(self, runner: TransactionRunner) -> None:
        self._runner, self._store, self._config = runner, runner.store, runner.config
        self._cases, self._reader = Cases(self._store, self._config), self._config.reader()

    async def mail(self, request: web.Request, form: Form) -> Page:
        values = {"states": STATES, "extent": await search.describe_extent(self._store, self._config)}
        try:
            found = await search.find(self._store, search.as_recorded(_query_in(request), self._config), ROWS)
        except BadValue as error:
            return Page("mail.html", values | {"mistake": str(error)}, 400)
        older = found.older and request.rel_url.update_query(before=repr(found.older.until))
        return Page("mail.html", values | {"records": found.records, "older": older})

    async def message(self, request: web.Request, form: Form) -> Page:
        record = await self._record(request)
        case = await self._cases.of_record(record)
        return Page("message.html", {"case": case, "record": record, "without_tokens": str(TokensGone(record))})

    async def reported_message(self, request: web.Request, form: Form) -> Page | Redirect:
        """The journal keeps a message's tokens for longer than the record of scans does."""
        for entry in await self._store.model.entries([int(request.match_info["entry"])]):
            for record in await self._store.scans.search(
                Query(recipient=entry.reporter, id=entry.identity), 1
            ) or await self._store.scans.search(Query(id=entry.identity), 1):
                return Redirect(f"/mail/{record.id}")
            return Page("reported.html", {"entry": entry, "case": await self._cases.of_message(message_of(entry))})
        raise web.HTTPNotFound(text="The journal has no such report. It may have been undone.")

    async def label(self, request: web.Request, form: Form) -> Redirect:
        record = await self._record(request)
        label: Label = "spam" if request.match_info["label"] == "spam" else "ham"
        result, news = await correct(self._runner, record, label, "dashboard")
        log_report("operator", label, "dashboard", result)
        return Redirect(own_page(text_in(form, "back"), f"/mail/{record.id}"), " ".join(news[:4]))

    async def check(self, request: web.Request, form: Form) -> Page:
        uploaded, pasted, user = form.get("file"), text_in(form, "message"), text_in(form, "user").strip()
        values = {"pasted": "" if uploaded else pasted, "user": user}
        if not uploaded and not pasted.strip():
            return Page("check.html", values | ({"mistake": "paste a message, or choose its file"} if form else {}))
        data = uploaded if uploaded and isinstance(uploaded, bytes) else as_message(pasted)
        try:
            found = list(islice(messages_in("", io.BufferedReader(io.BytesIO(data)), needs_headers=False), 2))
            mistake = found[0].problem if len(found) == 1 else "it must hold exactly one message"
        except (OSError, ValueError) as error:
            mistake = str(error)
        if mistake:
            return Page("check.html", values | {"mistake": mistake}, 400)
        return Page(
            "check.html", values | {"case": await self._cases.of_message(self._reader.read(found[0].data), user)}
        )

    async def _record(self, request: web.Request) -> ScanRecord:
        if record := await search.find_by_id(self._store, request.match_info["scan"]):
            return record
        extent = await search.describe_extent(self._store, self._config)
        raise web.HTTPNotFound(text=f"There is no record of this message. {extent}")


def _query_in(request: web.Request) -> Query:
    texts = [request.query.get(name, "").strip() for name in ("from", "to", "subject", "verdict", "find")]
    sender, recipient, subject, state, name = texts
    if state and state not in STATES:
        raise BadValue(f"the verdicts are {', '.join(STATES)}")
    since, until = period_in(request)
    try:
        before = float(request.query.get("before", math.inf))
    except ValueError:
        raise BadValue("that page of results does not exist") from None
    return Query(sender, recipient, subject, state, name, since or 0, min(until or math.inf, before))
