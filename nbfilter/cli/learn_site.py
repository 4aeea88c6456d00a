"""`learn --site` and `learn --doveadm`: their progress, preview and summary."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nbfilter.cli.output import Skipped, print_json, print_table, progress, warn_of_bugs
from nbfilter.config.schema import Config
from nbfilter.config.users import Users
from nbfilter.errors import NbfilterError
from nbfilter.mailboxes.formats import Stored
from nbfilter.mailboxes.importing import ImportRun, start_import
from nbfilter.store.opening import Store

if TYPE_CHECKING:
    from nbfilter.mailboxes.accounts import Account
    from nbfilter.mailboxes.site_import import UserTally

_USES = {
    "junk": "spam",
    "inbox": "good mail, once read",
    "archive": "good mail, once read",
    "kept": "good mail, once read",
    "sent": "correspondents",
}
_MOST_FOLDERS = 30


@dataclass
class SiteOptions:
    site: tuple[Path, ...]
    doveadm: bool
    preview: bool
    users: tuple[str, ...]
    junk_folders: tuple[str, ...]
    limit: int | None
    dovecot_config: str | None
    from_start: bool
    include_undone: bool


def _accounts(config: Config, options: SiteOptions) -> "list[Account]":
    from nbfilter.mailboxes.accounts_in_dovecot import accounts_in_dovecot
    from nbfilter.mailboxes.accounts_in_files import accounts_under
    from nbfilter.mailboxes.site_roles import load_site_roles

    roles, resolve = load_site_roles(options.dovecot_config, options.junk_folders), Users(config.feedback).resolve
    if options.doveadm:
        return accounts_in_dovecot(options.dovecot_config, options.users, roles)
    accounts, wanted = accounts_under(options.site, roles), set(map(resolve, options.users))
    return [account for account in accounts if not wanted or resolve(account.user) in wanted]


async def learn_site(
    store: Store, config: Config, options: SiteOptions, skipped: Skipped, as_json: bool
) -> ImportRun | None:
    """Return None for a preview."""
    from nbfilter.mailboxes.site_import import SiteImport

    if not (accounts := _accounts(config, options)):
        raise NbfilterError("no user's mail was found: name the folder that holds the Maildirs, or use --doveadm")
    site = SiteImport(store, config, accounts, options.from_start, skipped.readable, warn_of_bugs)
    with progress("Listing mailboxes", lambda: len(accounts)) as advance:
        messages = await site.survey(options.limit, advance)
    run = None
    with progress("Reading" if options.preview else "Learning", lambda: messages) as advance:
        if options.preview:
            await site.import_mail(None, advance)
        else:
            async with start_import(store, config, options.include_undone) as run:
                await site.import_mail(run, advance)
    for tally in site.tallies:
        if tally.problem:
            skipped.note(Stored(f"the mail of {tally.user}", b"", tally.problem, is_lost=True))
        for name in tally.skipped_folders:
            problem = "most of it scores as spam. If it is a junk folder, name it with --junk-folder"
            skipped.note(Stored(f"the folder {name} of {tally.user}", b"", problem, is_left_out=True))
    if options.preview:
        _print_preview(site.tallies, as_json)
    if not as_json:
        _print_totals(site.tallies, "Would take" if options.preview else "Took")
    return run


def _print_preview(tallies: "list[UserTally]", as_json: bool) -> None:
    if as_json:
        for tally in tallies:
            print_json(tally)
        return
    rows = [
        [each.user, *(f"{each.taken[use]:,} of {each.new[use]:,}" for use in ("spam", "ham", "sent"))]
        for each in tallies
        if each.new.total()
    ]
    print_table(["User", "Spam", "Good", "Sent"], rows, right=(1, 2, 3))
    folders = Counter(
        (name, "unclear" if name in tally.skipped_folders else role)
        for tally in tallies
        for name, role in tally.folders.items()
    )
    shown = sorted(folders, key=lambda folder: (folder[1] != "junk", -folders[folder], folder[0]))[:_MOST_FOLDERS]
    click.echo()
    rows = [[name, str(folders[name, role]), _USES.get(role, "left alone")] for name, role in shown]
    print_table(["Folder", "Users", "Taken as"], rows, right=(1,))
    click.echo(f"and {len(folders) - len(shown)} more, which --json lists\n" if len(folders) > len(shown) else "")


def _print_totals(tallies: "list[UserTally]", verb: str) -> None:
    new, taken = (
        sum((each.new for each in tallies), Counter[str]()),
        sum((each.taken for each in tallies), Counter[str]()),
    )
    click.echo(
        f"{verb} {taken['spam']:,} of {new['spam']:,} new spam and {taken['ham']:,} of {new['ham']:,} new good "
        f"messages from {sum(bool(each.taken.total()) for each in tallies):,} users, "
        f"and correspondents from {taken['sent']:,} sent."
    )
    if own_verdicts := sum(each.own_verdicts for each in tallies):
        click.echo(f"Left alone {own_verdicts:,} that only the filter's own verdict labels.")
    if not any("junk" in each.folders.values() for each in tallies):
        click.echo("No Junk folder was found. If yours has another name, give it with --junk-folder.")
