"""Run the daemon, and the switches that belong to a running one."""

from typing import Any

import click

from nbfilter.cli.options import Settings, run_on_store, with_settings
from nbfilter.errors import NbfilterError
from nbfilter.scanning.switches import bypass_switch, shadow_switch
from nbfilter.web.access import dashboard_token

_KEYS = {
    "next_hop": "next_hop.smtp",
    "lmtp_next_hop": "next_hop.lmtp",
    "spam_address": "feedback.spam_addresses",
    "ham_address": "feedback.ham_addresses",
    "reject_above": "policy.reject_above",
    "workers": "workers",
    "shadow": "shadow",
}


@click.command()
@click.option("--milter", metavar="ADDR", help="Listen as a milter.")
@click.option("--smtp", metavar="ADDR", help="Listen as an SMTP proxy, before the queue.")
@click.option("--after-queue", metavar="ADDR", help="Listen as a content filter. It never rejects spam.")
@click.option("--submission", metavar="ADDR", help="Listen for authenticated mail. Its envelope sender is trusted.")
@click.option("--next-hop", metavar="ADDR", help="Where the proxies pass mail on.")
@click.option("--lmtp", metavar="ADDR", help="Listen as an LMTP proxy. It never rejects spam.")
@click.option("--lmtp-next-hop", metavar="ADDR", help="Where that passes mail on, if not to --next-hop.")
@click.option("--spamc", metavar="ADDR", help="Listen as spamd does.")
@click.option("--http", metavar="ADDR", help="Serve the dashboard, metrics and health.")
@click.option("--spam-address", metavar="ADDRESS", multiple=True, help="Where users report spam.")
@click.option("--ham-address", metavar="ADDRESS", multiple=True, help="Where users report good mail.")
@click.option("--reject-above", metavar="PROBABILITY", help="Refuse mail from this probability of spam.")
@click.option("--shadow", is_flag=True, default=None, help="Only watch beside another filter: add X-Nbfilter-* alone.")
@click.option("--workers", metavar="N", help="Processes that filter mail. Default: one per core.")
@with_settings
def serve(settings: Settings, **flags: Any) -> None:
    """Filter mail until stopped. SIGHUP reloads the settings.

    ADDR is HOST:PORT or unix:PATH.

    \b
    Examples:
      nbfilter serve --milter 127.0.0.1:11332
      nbfilter serve --smtp 127.0.0.1:10025 --next-hop 127.0.0.1:10026 --reject-above 0.999
    """
    from nbfilter.daemon import serving

    serving.serve(lambda: settings.load({_KEYS.get(name, f"listen.{name}"): value for name, value in flags.items()}))


@click.command()
@click.argument("position", type=click.Choice(["on", "off"], case_sensitive=False), required=False)
@with_settings
def bypass(settings: Settings, position: str | None) -> None:
    """Pass mail unscored on this host, or stop doing so.

    It takes effect on the next message, and lasts across restarts.

    \b
    Example:
      nbfilter bypass on
    """
    switch = bypass_switch(settings.load())
    if position:
        switch.turn(position == "on")
    click.echo("Bypass is on: mail passes unscored." if switch.is_on else "Bypass is off: mail is scored.")


@click.command()
@click.argument("position", type=click.Choice(["on", "off"], case_sensitive=False), required=False)
@with_settings
def shadow(settings: Settings, position: str | None) -> None:
    """Leave mail's fate to another filter on this host, or take over from it.

    It takes effect on the next message, and lasts across restarts. `nbfilter summary` compares the two filters.

    \b
    Example:
      nbfilter shadow off
    """
    from nbfilter.policy.decisions import Policy

    config = settings.load()
    switch = shadow_switch(config)
    if position == "off" and switch.is_on:
        if config.shadow:
            raise NbfilterError("the settings have `shadow = true`: remove that line, and reload the daemon")
        state = run_on_store(config, lambda store: store.model.state())
        if shortfall := Policy(config).shortfall(state.totals):
            raise NbfilterError(f"no spam would be tagged, since the model {shortfall}: run `nbfilter learn` first")
        if bypass_switch(config).is_on:
            raise NbfilterError("no spam would be tagged, since bypass is on: run `nbfilter bypass off` first")
    if position:
        switch.turn(position == "on")
    on, off = "the other filter's verdict stands", "nbfilter's verdict replaces any other filter's"
    click.echo(f"Shadow mode is on: {on}." if switch.is_on else f"Shadow mode is off: {off}.")


@click.command()
@with_settings
def token(settings: Settings) -> None:
    """Print the token that opens the dashboard.

    \b
    Example:
      curl -H "Authorization: Bearer $(nbfilter token)" http://127.0.0.1:11380/
    """
    click.echo(dashboard_token(settings.load()))
