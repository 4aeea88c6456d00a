"""The HTTP listener: who gets in, and how a page becomes a response."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter import metrics
from nbfilter.errors import BadValue, DiskFull, NbfilterError, StoreUnavailable
from nbfilter.mail.normalization import printable
from nbfilter.operations import sentences
from nbfilter.operations.journal import Row
from nbfilter.operations.periods import local_time
from nbfilter.operations.status import spool_status
from nbfilter.protocols.limits import MEGABYTE, Peers
from nbfilter.scanning.switches import bypass_switch, shadow_switch
from nbfilter.training.runner import TransactionRunner
from nbfilter.web.access import SESSION_SECONDS, Sessions, dashboard_token, is_same
from nbfilter.web.forms import Form, Page, Redirect, own_page, read_form, text_in
from nbfilter.web.health import Health
from nbfilter.web.journal_pages import JournalPages
from nbfilter.web.mail_pages import MailPages
from nbfilter.web.overview_pages import OverviewPages

_SESSION, _NEWS = "nbfilter", "nbfilter-news"
_MOST_LOGIN_BYTES = 16 * 1024
_SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_NO_SUCH_PAGE = "There is no such page."


class _Site:
    def __init__(self, runner: TransactionRunner) -> None:
        self._config = config = runner.config
        self._sessions = Sessions(dashboard_token(config), config.state_dir)
        self._peers = Peers(config.listen.allow)
        self._templates = jinja2.Environment(loader=jinja2.PackageLoader("nbfilter.web"), autoescape=True)
        self._templates.filters.update(local_time=local_time, printable=printable, number="{:,}".format, row=Row)
        self._templates.globals.update(sentences=sentences)

    def _render(self, request: web.Request, page: Page) -> web.Response:
        cookie = request.cookies.get(_SESSION, "")
        common: dict[str, Any] = {"path": request.path, "here": str(request.rel_url), "query": request.query}
        if self._sessions.is_valid(cookie):
            common |= {
                "form_key": self._sessions.form_key(cookie),
                "news": self._sessions.opened(request.cookies.get(_NEWS, "")),
            }
        text = self._templates.get_template(page.template).render(common | page.values)
        response = web.Response(
            body=text.encode(errors="replace"), status=page.status, content_type="text/html", charset="utf-8"
        )
        if _NEWS in request.cookies:
            response.del_cookie(_NEWS)
        return response

    def _redirect(self, request: web.Request, to: Redirect) -> web.Response:
        response = web.Response(status=303, headers={"Location": to.place})
        if to.news:
            _set_cookie(request, response, _NEWS, self._sessions.sealed(to.news), 60)
        return response

    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._peers.includes(request.transport and request.transport.get_extra_info("peername")):
            raise web.HTTPForbidden(text="This host may not connect. See listen.allow.")
        try:
            return await handler(request)
        except web.HTTPError as error:
            is_routing = request.match_info.http_exception is not None
            page = Page("problem.html", {"problem": _NO_SUCH_PAGE if is_routing else error.text}, error.status)
        except (DiskFull, OSError) as error:
            page = Page("problem.html", {"problem": f"That cannot be done: {error}. Mail is still scored."}, 507)
        except StoreUnavailable as error:
            page = Page("outage.html", self._outage() | {"cause": str(error)}, 503)
        except NbfilterError as error:
            page = Page(
                "problem.html",
                {"problem": f"That cannot be done: {error}."},
                400 if isinstance(error, BadValue) else 409,
            )
        except Exception as error:
            metrics.note_bug(error)
            page = Page("problem.html", {"problem": "This is a bug, and has been logged."}, 500)
        return self._render(request, page)

    def _outage(self) -> dict[str, Any]:
        config = self._config
        is_deferred = config.policy.on_error == "defer" and not bypass_switch(config).is_on
        return {"is_deferred": is_deferred, "is_shadow": shadow_switch(config).is_on, "spool": spool_status(config)}

    def private(self, page: Callable[[web.Request, Form], Awaitable[Page | Redirect]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            sessions, cookie = self._sessions, request.cookies.get(_SESSION, "")
            has_token = is_same(request.headers.get("Authorization"), f"Bearer {sessions.token}")
            is_post = request.method == "POST"
            if not has_token and not sessions.is_valid(cookie):
                wanted = request.query.get("back", "/") if is_post else str(request.rel_url)
                return self._render(request, Page("login.html", {"wanted": wanted}, 401))
            form = await read_form(request, int(self._config.limits.message_megabytes * MEGABYTE)) if is_post else {}
            if is_post and not has_token and not is_same(form.get("key"), sessions.form_key(cookie)):
                raise web.HTTPForbidden(text="This form has expired, or is not the dashboard's. Load its page again.")
            result = await page(request, form)
            return self._render(request, result) if isinstance(result, Page) else self._redirect(request, result)

        return handle

    async def log_in(self, request: web.Request) -> web.Response:
        form = await read_form(request, _MOST_LOGIN_BYTES)
        wanted = own_page(text_in(form, "wanted"))
        if not is_same(text_in(form, "token").strip(), self._sessions.token):
            return self._render(request, Page("login.html", {"is_wrong": True, "wanted": wanted}, 401))
        response = self._redirect(request, Redirect(wanted))
        _set_cookie(request, response, _SESSION, self._sessions.begin(), SESSION_SECONDS)
        return response

    async def log_out(self, request: web.Request, form: Form) -> Redirect:
        self._sessions.end(request.cookies.get(_SESSION, ""))
        return Redirect("/")

    async def go_home(self, request: web.Request, form: Form) -> Redirect:
        return Redirect("/")

    async def style(self, request: web.Request) -> web.Response:
        return web.Response(text=self._templates.get_template("style.css").render(), content_type="text/css")


def _set_cookie(request: web.Request, response: web.Response, name: str, value: str, seconds: int) -> None:
    is_behind_tls = request.headers.get("X-Forwarded-Proto") == "https" or request.headers.get("Origin", "").startswith(
        "https:"
    )
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="Lax", secure=is_behind_tls)


async def _add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFETY_HEADERS)


@contextlib.asynccontextmanager
async def serve_http(runner: TransactionRunner, sockets: list[socket.socket]) -> AsyncIterator[None]:
    site, health = _Site(runner), Health(runner.store, runner.config)
    overview, mail, journal = (
        OverviewPages(runner.store, runner.config, health),
        MailPages(runner),
        JournalPages(runner),
    )

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        return await site.guard(request, handler)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(_add_safety_headers)
    app.add_routes(health.routes())
    app.add_routes([web.get("/style.css", site.style), web.post("/login", site.log_in)])
    for route, path, page in (
        (web.get, "/", overview.overview),
        (web.get, "/summary", overview.summary),
        (web.get, "/mail", mail.mail),
        (web.get, "/mail/{scan}", mail.message),
        (web.post, "/mail/{scan}/{label:spam|ham}", mail.label),
        (web.get, "/check", mail.check),
        (web.post, "/check", mail.check),
        (web.get, "/journal", journal.journal),
        (web.get, "/held", journal.journal),
        (web.get, "/journal/{entry:[0-9]{1,10}}", mail.reported_message),
        (web.get, "/journal/{verb:undo|release|drop}", journal.preview),
        (web.post, "/journal/{verb:undo|release|drop}", journal.act),
        (web.get, "/login", site.go_home),
        (web.post, "/logout", site.log_out),
    ):
        app.add_routes([route(path, site.private(page))])
    app_runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await app_runner.setup()
    try:
        for link in sockets:
            await web.SockSite(app_runner, link).start()
        yield
    finally:
        await app_runner.cleanup()
