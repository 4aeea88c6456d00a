"""Find a message that someone complains of, and put its verdict right."""

import math

import click

from nbfilter.cli.messages import named_record
from nbfilter.cli.options import Settings, json_option, period_options, run_on_store, with_settings
from nbfilter.cli.output import print_json, print_table
from nbfilter.mail.normalization import printable
from nbfilter.operations import search
from nbfilter.operations.periods import local_time
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import STATES, Query, ScanRecord
from nbfilter.tokens import Label

_SHOWN, _PAGE = 50, 5000


@click.command()
@click.option("--from", "sender", metavar="TEXT", default="", help="Part of the sender's address or name.")
@click.option("--to", "recipient", metavar="TEXT", default="", help="Part of a recipient's address.")
@click.option("--subject", metavar="WORDS", default="", help="Words, or parts of words, in any order.")
@click.option("--verdict", type=click.Choice(STATES, case_sensitive=False), help="Or what became of it.")
@click.option("--id", "name", metavar="ID", default="", help="X-Nbfilter-Id, queue id or Message-ID.")
@period_options
@click.option("--limit", type=click.IntRange(0), help="At most this many; 0 for all. Default: 50, or all with --json.")
@json_option
@with_settings
def find(
    settings: Settings,
    sender: str,
    recipient: str,
    subject: str,
    verdict: str | None,
    name: str,
    since: float | None,
    until: float | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List recent mail, newest first.

    \b
    Example:
      nbfilter find --from shop.example --to alice --subject 請求書 --since yesterday
    """
    config, most = settings.load(), (limit if limit is not None else 0 if as_json else _SHOWN)

    async def work(store: Store) -> None:
        query: Query | None = search.as_recorded(
            Query(sender, recipient, subject, verdict or "", name, since or 0, until or math.inf), config
        )
        count = 0
        while query and (not most or count < most):
            found = await search.find(store, query, min(most - count, _PAGE) if most else _PAGE)
            query, count = found.older, count + len(found.records)
            for record in found.records if as_json else ():
                print_json(search.fields_of(record))
            if found.records and not as_json:
                print_table(["Time", "Id", "Verdict", "From", "To", "Subject"], map(_cells, found.records))
        if not as_json:
            ending = (
                f"These are the latest {count:,}; --limit 0 lists all. "
                if query
                else ""
                if count
                else "No mail matches. "
            )
            click.echo(ending + await search.describe_extent(store, config))

    run_on_store(config, work)


def _cells(record: ScanRecord) -> list[str]:
    chance = f" {record.decision.probability:.1%}" if record.decision.has_score else ""
    users = record.users[0] + (f" +{len(record.users) - 1}" if record.users[1:] else "") if record.users else ""
    verdict = f"{' '.join(record.states)}{chance}"
    return [
        local_time(record.time),
        record.id,
        verdict,
        (record.author or record.envelope_sender)[:40],
        users[:40],
        record.subject[:60],
    ]


@click.command()
@click.argument("label", type=click.Choice(["spam", "ham"], case_sensitive=False))
@click.argument("name", metavar="ID")
@with_settings
def mark(settings: Settings, label: Label, name: str) -> None:
    """Correct the verdict on a message on record, and say what the next copy will get.

    ID is its X-Nbfilter-Id, queue id or Message-ID. For a file, use `learn`.

    \b
    Example:
      nbfilter mark ham 4Xk2Lq0d9Qz
    """
    from nbfilter.operations.corrections import correct
    from nbfilter.training.runner import TransactionRunner

    config = settings.load()

    async def work(store: Store) -> list[str]:
        return (
            await correct(
                TransactionRunner(store, config, is_bulk=True),
                await named_record(store, config, name),
                label,
                "command",
            )
        )[1]

    click.echo("\n".join(map(printable, run_on_store(config, work))))
