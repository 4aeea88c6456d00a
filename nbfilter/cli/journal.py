"""See who taught what, and take it back."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import click

from nbfilter.cli.messages import named_message
from nbfilter.cli.options import Settings, json_option, period_options, run_on_store, with_settings, yes_option
from nbfilter.cli.output import confirm, print_json
from nbfilter.cli.tables import print_reports
from nbfilter.config.schema import Config
from nbfilter.config.users import Users
from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import ParsedMessage
from nbfilter.mail.normalization import printable
from nbfilter.moderation.rebuild import rebuild_model
from nbfilter.operations import erasing
from nbfilter.operations.journal import Verb, Wanted, carry_out, describe, outcome, select
from nbfilter.operations.status import get_suspended_reporters
from nbfilter.store.opening import Store
from nbfilter.training.runner import TransactionRunner

_PREVIEWED = 20

Selector = Callable[[Store], Awaitable[Wanted]]


def _selecting(command: Callable[..., None]) -> Callable[..., None]:
    @period_options
    @click.option("--entry", metavar="N", type=int, multiple=True, help="Only this entry of the journal.")
    @click.option("--message", metavar="FILE|ID", type=click.Path(), help="Only reports of this message.")
    @click.option("--reporter", metavar="NAME", help="Only this user's reports.")
    @json_option
    @functools.wraps(command)
    def wrapped(
        settings: Settings,
        reporter: str | None,
        message: str | None,
        entry: tuple[int, ...],
        since: float | None,
        until: float | None,
        **options: Any,
    ) -> None:
        config = settings.load()

        async def selector(store: Store) -> Wanted:
            found = None if message is None else await named_message(store, config, message)
            identities = (
                [] if found is None else found.identities if isinstance(found, ParsedMessage) else [found.identity]
            )
            return Wanted(reporter, identities, entry, since, until)

        command(config, selector, **options)

    return with_settings(wrapped)


@click.command()
@click.option("--held", is_flag=True, help="Only reports that wait to be released or dropped.")
@click.option("--limit", type=click.IntRange(0), help="At most this many; 0 for all. Default: 50, or all with --json.")
@_selecting
def journal(config: Config, selector: Selector, held: bool, limit: int | None, as_json: bool) -> None:
    """List who taught what and when, newest first.

    \b
    Example:
      nbfilter journal --reporter alice --since 7d
    """
    most = limit if limit is not None else 0 if as_json else 50

    async def work(store: Store) -> None:
        wanted = await selector(store)
        wanted.only_held = held
        rows = await select(store, config, wanted, most)
        if as_json:
            for row in rows:
                print_json(row.fields())
        elif rows:
            print_reports(rows)
            if len(rows) == most:
                click.echo(f"These are the latest {most}; --limit 0 lists all.")
        else:
            click.echo("No reports match.")

    run_on_store(config, work)


def _preview_and_do(verb: Verb, config: Config, selector: Selector, yes: bool, as_json: bool) -> None:
    async def work(store: Store) -> None:
        if (wanted := await selector(store)).is_everything and verb == "undo":
            raise click.UsageError("say what to undo: --reporter, --message, --entry, --since or --until")
        if not (rows := await select(store, config, wanted, verb=verb)):
            raise NbfilterError(f"no {'' if verb == 'undo' else 'held '}reports match, so there is nothing to {verb}")
        if as_json:
            for row in rows:
                print_json(row.fields())
        else:
            print_reports(rows[:_PREVIEWED])
        click.echo(f"To {verb}: {describe(rows)}.", err=as_json)
        if confirm(f"{verb.capitalize()} them?", yes):
            done = await carry_out(TransactionRunner(store, config, is_bulk=True), verb, [row.entry.id for row in rows])
            click.echo(outcome(verb, done, len(rows)), err=as_json)
            for name in {row.entry.reporter for row in rows}.intersection(await get_suspended_reporters(store)):
                click.echo(
                    printable(
                        f"{name} is still suspended. To end that, undo the rest of their wrong reports, or release one."
                    ),
                    err=as_json,
                )

    run_on_store(config, work)


@click.command()
@yes_option
@_selecting
def undo(config: Config, selector: Selector, yes: bool, as_json: bool) -> None:
    """Preview reports, then subtract exactly what they added.

    \b
    Examples:
      nbfilter undo --reporter alice@example.org --since 2h
      nbfilter undo --message mistake.eml --yes
    """
    _preview_and_do("undo", config, selector, yes, as_json)


@click.command()
@yes_option
@_selecting
def release(config: Config, selector: Selector, yes: bool, as_json: bool) -> None:
    """Let held reports into the shared model.

    \b
    Example:
      nbfilter release --reporter alice@example.org
    """
    _preview_and_do("release", config, selector, yes, as_json)


@click.command()
@yes_option
@_selecting
def drop(config: Config, selector: Selector, yes: bool, as_json: bool) -> None:
    """Keep held reports out of the shared model for good.

    They still sort their reporters' own mail; `undo` removes them altogether.

    \b
    Example:
      nbfilter drop --entry 1204 --yes
    """
    _preview_and_do("drop", config, selector, yes, as_json)


@click.command()
@click.argument("user")
@yes_option
@with_settings
def erase(settings: Settings, user: str, yes: bool) -> None:
    """Remove all that is held about a user.

    Their reports, the mail imported from their mailbox, and labels on mail that they wrote, are undone. Their
    correspondents, their spooled reports and the records of mail to or from them are deleted. So is any copy of
    Redis's files that a recovery has kept.

    \b
    Example:
      nbfilter erase alice@example.org
    """
    config = settings.load()
    if not (user := Users(config.feedback).resolve(user)):
        raise click.UsageError("name a user")

    async def work(store: Store) -> None:
        undone, scans, notes = await erasing.erase_user(TransactionRunner(store, config, is_bulk=True), user)
        found = (
            f"{undone} reports, {scans} scan records" if undone or scans else "there were no reports or scan records"
        )
        click.echo(f"Erased {printable(user)} from {store.redis.place}: {found}.")
        for note in notes:
            click.echo(printable(note))

    if confirm(f"Erase all that is held about {printable(user)}?", yes):
        run_on_store(config, work)


@click.command()
@yes_option
@with_settings
def rebuild(settings: Settings, yes: bool) -> None:
    """Retrain from the examples that are kept.

    Users' reports are validated again. What only examples past the budget taught is lost.
    Mail is scored meanwhile, and new reports wait in the spool.

    \b
    Example:
      nbfilter backup before.gz && nbfilter rebuild
    """
    config = settings.load()

    async def work(store: Store) -> None:
        state = await store.model.state()
        kept = state.entries + sum(state.folded.values())
        click.echo(f"The model has learned {state.totals.spam + state.totals.ham} messages; the journal has {kept}.")
        if confirm("Replace the model by what the journal teaches?", yes):
            totals = (await rebuild_model(TransactionRunner(store, config, is_bulk=True))).totals
            click.echo(f"Rebuilt from {totals.spam} spam and {totals.ham} ham.")

    run_on_store(config, work)
