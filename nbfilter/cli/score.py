"""What the filter makes of a message."""

from itertools import chain
from typing import TYPE_CHECKING

import click

from nbfilter.cli.options import Settings, json_option, run_on_store, user_option, with_settings
from nbfilter.cli.output import Skipped, print_json, warn_of_bugs
from nbfilter.mail.normalization import printable
from nbfilter.mailboxes.files import read_messages

if TYPE_CHECKING:
    from nbfilter.store.opening import Store


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path())
@user_option
@json_option
@with_settings
def score(settings: Settings, paths: tuple[str, ...], user: str | None, as_json: bool) -> None:
    """Print each message's verdict and probability of spam.

    PATH is a message, an mbox, a Maildir, a folder of messages, or - for standard input.

    \b
    Example:
      nbfilter score --json --user alice@example.org message.eml
    """
    config, skipped = settings.load(), Skipped()
    reader = config.reader()

    async def work(store: "Store") -> None:
        # Imported while the private Redis starts.
        from nbfilter.cli.tables import verdict_line
        from nbfilter.operations.cases import Cases

        cases = Cases(store, config)
        for stored in skipped.readable(chain.from_iterable(map(read_messages, paths))):
            warn_of_bugs(stored.name, (message := reader.read(stored.data)).bugs)
            decision = (await cases.decide(message, user)).decision
            if as_json:
                print_json({"path": printable(stored.name), **decision.fields()})
            else:
                click.echo(f"{verdict_line(decision)}  {printable(stored.name)}")

    run_on_store(config, work)
    skipped.check()
