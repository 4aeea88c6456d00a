"""How the filter is doing."""

import asyncio
import sys

import click

from nbfilter.cli.options import Settings, json_option, run_on_store, with_settings
from nbfilter.cli.output import print_json, print_table
from nbfilter.errors import ConfigError
from nbfilter.operations.periods import local_time
from nbfilter.operations.status import read_status

_COLOURS = {"ok": "green", "warning": "yellow", "broken": "red"}


@click.command()
@json_option
@with_settings
def status(settings: Settings, as_json: bool) -> None:
    """Show what has been learned, and whether it is enough.

    \b
    Example:
      nbfilter status --json
    """
    config = settings.load()
    found = run_on_store(config, lambda store: read_status(store, config))
    if as_json:
        print_json(found)
        return
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(found.last_24_hours.items()))
    rows = [
        ("State", "trained" if found.trained else f"untrained: {found.shortfall}"),
        *([("Bypass", "on: mail passes unscored")] if found.bypass else []),
        *([("Shadow", "on: another filter decides; `nbfilter summary` compares the two")] if found.shadow else []),
        *([("Lost", f"{found.loss}: see `nbfilter doctor`")] if found.loss else []),
        ("Model", f"{found.model}, in {found.store}"),
        ("Learned", f"{found.spam} spam, {found.ham} ham"),
        ("Self-check", f"{found.known_mail}{': see `nbfilter doctor`' if found.known_mail.is_failing else ''}"),
        *(("Unfamiliar", f"{kind}: see `nbfilter doctor`") for kind in found.unfamiliar_kinds),
        ("Tokens", f"{found.tokens}, about {found.model_bytes / 1e6:.1f} MB"),
        ("Journal", f"{found.journal_entries} entries, about {found.journal_bytes / 1e6:.1f} MB"),
        ("Latest report", local_time(found.last_learned)),
        ("Waiting", f"{found.held} held, {found.spool.waiting} in the spool"),
        *([("Suspended", ", ".join(found.suspended_reporters))] if found.suspended_reporters else []),
        ("Last 24 hours", verdicts or "no mail"),
    ]
    print_table(None, rows)


@click.command()
@json_option
@with_settings
def doctor(settings: Settings, as_json: bool) -> None:
    """Name what is broken, and the fix.

    It delivers no mail and changes nothing. The exit status is 1 if something is broken.

    \b
    Example:
      sudo nbfilter doctor
    """
    from nbfilter.daemon.doctor import examine
    from nbfilter.operations.checks import Check

    def show(check: Check) -> bool:
        if as_json:
            print_json(check)
        else:
            click.echo(f"{click.style(f'{check.state:<8}', _COLOURS[check.state])}{check.name}: {check.finding}")
            if check.fix:
                click.echo(f"{'':<8}Fix: {check.fix}")
        return check.state == "broken"

    async def show_all() -> bool:
        try:
            config = settings.load()
        except ConfigError as error:
            return show(Check("configuration", "broken", str(error), "mend that, then run `nbfilter config check`"))
        return any([show(check) async for check in examine(config)])

    sys.exit(asyncio.run(show_all()))
