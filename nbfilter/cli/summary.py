"""How the filter has done over a period."""

import click

from nbfilter.cli.options import Settings, json_option, period_options, run_on_store, with_settings
from nbfilter.cli.output import print_json, print_table
from nbfilter.operations.periods import local_time
from nbfilter.operations.summary import Comparison, Summary, summarize

_BAR_WIDTH, _MOST_BARS = 40, 60


@click.command()
@period_options
@json_option
@with_settings
def summary(settings: Settings, since: float | None, until: float | None, as_json: bool) -> None:
    """Show volume, spam and reported mistakes: for a week, or any period in the last year.

    In shadow mode it compares nbfilter with the other filter.

    \b
    Example:
      nbfilter summary --since 30d
    """
    found = run_on_store(settings.load(), lambda store: summarize(store, since, until))
    if as_json:
        print_json(found)
        return
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(found.verdicts.items()))
    rows = [
        ("Period", f"{local_time(found.since)[:16]} to {local_time(found.until)[:16]}"),
        ("Incoming", f"{found.messages:,}: {verdicts}" if found.messages else "no mail"),
        ("Spam", f"{found.spam_share or 0:.1%} of it, {found.rejected:,} rejected"),
        ("Outgoing", f"{found.outgoing:,}"),
        ("Reported mistakes", f"{found.good_tagged:,} good messages tagged, {found.spam_missed:,} spam missed"),
    ]
    print_table(None, rows)
    if found.shadow:
        _print_comparison(found.shadow)
    for heading, names in (("Sender", found.senders), ("Reported by", found.users)):
        if names:
            click.echo()
            table = [(each.name, each.good_tagged, each.spam_missed) for each in names]
            print_table([heading, "Good tagged", "Spam missed"], table, right=(1, 2))
    if found.messages and len(found.steps) <= _MOST_BARS:
        _print_chart(found)


def _print_comparison(shadow: Comparison) -> None:
    click.secho("\nIn shadow mode", bold=True)
    rows = [
        ("Both said spam", shadow.both_spam),
        ("Both said good", shadow.both_good),
        ("Only nbfilter said spam", shadow.only_nbfilter_spam),
        ("Only the other filter said spam", shadow.only_other_spam),
        ("Users' reports bore out nbfilter", shadow.nbfilter_right),
        ("Users' reports bore out the other filter", shadow.other_right),
        ("Users' reports bore out neither", shadow.both_wrong),
    ]
    print_table(None, [(name, f"{count:,}") for name, count in rows], right=(1,))
    click.echo("`nbfilter find --verdict disputed` lists the mail on which they disagree.")


def _print_chart(found: Summary) -> None:
    peak, rows = max(sum(step.verdicts.values()) for step in found.steps), []
    for step in found.steps:
        messages, spam = sum(step.verdicts.values()), step.verdicts.get("spam", 0)
        bar = ("#" * round(_BAR_WIDTH * spam / peak)).ljust(round(_BAR_WIDTH * messages / peak), "-")
        rows.append((step.name, f"{messages:,}", f"{spam:,}", bar))
    click.echo()
    print_table(["", "Messages", "Spam", "(# is spam)"], rows, right=(1, 2))
