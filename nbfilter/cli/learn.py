"""The operator's way to teach."""

import contextlib
import os
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import click

from nbfilter.cli.options import ManyPaths, Settings, json_option, run_on_store, with_settings
from nbfilter.cli.output import Skipped, print_json, progress, warn_of_bugs
from nbfilter.config.schema import Config
from nbfilter.config.users import OPERATOR, Users
from nbfilter.features.parsing import ParsedMessage
from nbfilter.mail.normalization import printable
from nbfilter.mailboxes.files import expand, read_index, read_messages, size_of
from nbfilter.mailboxes.formats import Stored
from nbfilter.mailboxes.importing import ImportRun, start_import
from nbfilter.mailboxes.parallel import CHUNK_MESSAGES, read_all
from nbfilter.moderation.events import LabelEvent
from nbfilter.operations.corrections import describe_replaced
from nbfilter.policy.decisions import Policy
from nbfilter.store.opening import Store
from nbfilter.store.records import LabelSource
from nbfilter.tokens import Label

_NOT_LEARNED = {
    "held": "held: `nbfilter journal --held` says why",
    "personal": "apply only to their reporter's mail: `nbfilter journal` says why",
    "ignored": "ignored, because a stronger label or the model's score speaks against the folder",
    "undone": "left out, because you have undone them: --include-undone with --from-start learns them again",
}


class _Source(NamedTuple):
    messages: Iterable[tuple[Label, Stored]]
    size: Callable[[], int]
    owner: str
    label_source: LabelSource
    mark_done: Callable[[str], None] | None = None


@click.command(cls=ManyPaths)
@click.option(
    "--site", metavar="DIR", multiple=True, type=click.Path(path_type=Path), help="Every user's mail in here."
)
@click.option("--doveadm", is_flag=True, help="Every user's mail through Dovecot, which reads all of its formats.")
@click.option("--spam", metavar="PATH...", multiple=True, type=click.Path(), help="Learn this as spam.")
@click.option("--ham", metavar="PATH...", multiple=True, type=click.Path(), help="Learn this as good mail.")
@click.option("--index", type=click.Path(path_type=Path), help="A file with `spam PATH` or `ham PATH` on each line.")
@click.option("--preview", "--dry-run", is_flag=True, help="Of a site: show what it would take, and learn nothing.")
@click.option("--user", "users", metavar="NAME", multiple=True, help="Of a site: only this user's mail.")
@click.option("--junk-folder", "junk_folders", metavar="NAME", multiple=True, help="Of a site: this holds spam too.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Of a site: at most so many of each class.")
@click.option("--dovecot-config", metavar="FILE", type=click.Path(), help="Of a site: if it is not the usual file.")
@click.option("--from-start", "--imap-from-start", is_flag=True, help="Read all of a site or IMAP folder again.")
@click.option("--reporter", metavar="NAME", help="Learn as this user's reports.")
@click.option("--include-undone", is_flag=True, help="Also learn users' mail whose label you have undone.")
@click.option("--imap-password-file", type=click.Path(path_type=Path), help="Or set NBFILTER_IMAP_PASSWORD.")
@click.option("--imap-token-file", type=click.Path(path_type=Path), help="OAuth2. Or set NBFILTER_IMAP_TOKEN.")
@click.option("--imap-ca-file", type=click.Path(), help="Certificates to trust in place of the system's.")
@json_option
@with_settings
def learn(settings: Settings, reporter: str | None, as_json: bool, **options: Any) -> None:
    """Teach the filter. Learning a message again changes nothing.

    A site's Junk folders are learned as spam, and the mail that users have read and kept as good. It takes a fair
    sample from each user, and when run again, only what is new.

    PATH is a message, an mbox, a Maildir, a folder of messages, - for standard input, or an IMAP folder.
    A single message always gets the verdict that you give it. In a mailbox, a few wrong labels do no harm.

    \b
    Examples:
      nbfilter learn --site /var/vmail --preview
      nbfilter learn --doveadm
      nbfilter learn --spam /home/*/Maildir/.Junk --ham /home/*/Maildir
      nbfilter learn --spam imaps://alice@mail.example.org/Junk --imap-password-file secret
    """
    from nbfilter.cli.learn_site import SiteOptions, learn_site

    site = SiteOptions(**{name: options[name] for name in SiteOptions.__dataclass_fields__})
    has_site, has_paths = bool(site.site or site.doveadm), any(options[name] for name in ("spam", "ham", "index"))
    if has_site == has_paths or (site.site and site.doveadm):
        raise click.UsageError("give --site DIR, or --doveadm, or any of --spam PATH, --ham PATH and --index FILE")
    if has_paths and (site.preview or site.users or site.junk_folders or site.limit):
        raise click.UsageError("--preview, --user, --junk-folder and --limit go with --site or --doveadm")
    if has_site and reporter not in (None, OPERATOR):
        raise click.UsageError("--reporter goes with --spam, --ham or --index")
    config, skipped = settings.load(), Skipped()
    policy = Policy(config)
    sources = _sources(config, reporter and policy.users.resolve(reporter), options)

    async def work(store: Store) -> None:
        if has_site:
            run = await learn_site(store, config, site, skipped, as_json)
        else:
            run = await _learn_all(store, config, sources, site.include_undone, skipped)
        if run:
            _print_results(run, skipped, policy.shortfall((await store.model.state()).totals), as_json)

    run_on_store(config, work)
    skipped.check(may_be_empty=has_site or any(each.mark_done for each in sources))


def _sources(config: Config, reporter: str | None, options: dict[str, Any]) -> list[_Source]:
    """Without `reporter`, a file is the operator's, and an IMAP folder is that of the user who logs in."""
    owner = reporter or OPERATOR
    label_source = LabelSource.IMPORT if owner == OPERATOR else LabelSource.REPORT

    def secret(name: str) -> str:
        file = options[f"imap_{name}_file"]
        text = file.read_text("utf-8-sig", "replace") if file else os.environ.get(f"NBFILTER_IMAP_{name.upper()}", "")
        return str(text).strip("\r\n")

    def source(label: Label, path: str) -> _Source:
        if not path.startswith(("imap://", "imaps://")):
            return _Source(
                ((label, stored) for stored in read_messages(path, label)), lambda: size_of(path), owner, label_source
            )
        from nbfilter.mailboxes.imap import ImapFolder, Login, get_login_name

        login = Login(secret("password"), secret("token"), options["imap_ca_file"])
        folder_owner = reporter or Users(config.feedback).resolve_owner(get_login_name(path))
        folder = ImapFolder(path, login, config.state_dir, f"{config.redis.prefix} {label} {folder_owner}")
        messages = folder.messages(options["from_start"])
        folder_source = label_source if reporter else LabelSource.FOLDER
        return _Source(
            ((label, stored) for stored in messages), lambda: 0, folder_owner, folder_source, folder.mark_done
        )

    sources = [source("ham", path) for path in expand(options["ham"])]
    sources += [source("spam", path) for path in expand(options["spam"])]
    if options["index"]:
        rows = read_index(options["index"])
        labelled = ((label, stored) for label, path in rows for stored in read_messages(str(path), label))
        sources.append(_Source(labelled, lambda: sum(size_of(str(path)) for _, path in rows), owner, label_source))
    return sources


def _print_results(run: ImportRun, skipped: Skipped, shortfall: str, as_json: bool) -> None:
    outcomes = run.outcomes
    corrected, refreshed, known = outcomes["corrected"], outcomes["refreshed"], outcomes["known"]
    learned = outcomes["learned"] + corrected + refreshed
    for sentence in describe_replaced(run.replaced_overrides):
        click.echo(printable(sentence), err=as_json)
    if as_json:
        counts = {"learned": learned, "corrected": corrected, "refreshed": refreshed, "known": known}
        print_json(
            counts | {"unreadable": skipped.count} | {name: outcomes[name] for name in _NOT_LEARNED if outcomes[name]}
        )
        return
    changed = f" ({corrected} in place of the opposite label)" if corrected else ""
    changed += f" ({refreshed} in place of an earlier version's tokens)" if refreshed else ""
    click.echo(f"{learned} learned{changed}, {known} already known, {skipped.count} unreadable.")
    for outcome, description in _NOT_LEARNED.items():
        if outcomes[outcome]:
            click.echo(f"{outcomes[outcome]} {description}.")
    if shortfall:
        click.echo(f"No verdicts yet: the model {shortfall}.")


async def _learn_all(
    store: Store, config: Config, sources: list[_Source], includes_undone: bool, skipped: Skipped
) -> ImportRun:
    parser, read_count = config.reader(), count()

    def parse_message(is_scored: bool, data: bytes) -> ParsedMessage:
        """Only scoring needs the passages. A first message may turn out to be an override, which is scored."""
        return parser.read(data, with_passages=next(read_count) == 0 or is_scored)

    def iter_events(
        source: _Source, is_scored: bool, advance: Callable[[int], None]
    ) -> Generator[tuple[str, LabelEvent], None, None]:
        route, respects_undo = "imap" if source.mark_done else "command", source.owner != OPERATOR
        mail = (
            ((stored.name, label, len(stored.data)), stored.data)
            for label, found in source.messages
            for stored in skipped.readable([found])
        )
        for ordinal, ((name, label, size), message) in enumerate(read_all(partial(parse_message, is_scored), mail)):
            advance(size)
            warn_of_bugs(name, message.bugs)
            yield (
                name,
                LabelEvent(
                    message,
                    label,
                    time.time(),
                    source.owner,
                    source.label_source,
                    route,
                    ordinal,
                    respects_undo=respects_undo,
                ),
            )

    with progress("Learning", lambda: sum(source.size() for source in sources)) as advance:
        async with start_import(store, config, includes_undone) as run:
            for source in sources:
                is_scored = source.owner != OPERATOR and not run.is_bootstrap
                with contextlib.closing(iter_events(source, is_scored, advance)) as pending:
                    while batch := list(islice(pending, CHUNK_MESSAGES)):
                        events = [event for _, event in batch]
                        if len(events) == len(sources) == 1 and not (run.outcomes or source.mark_done):
                            events[0].respects_undo = False  # one named message is a decision, not an import
                            events[0].source = LabelSource.OVERRIDE if source.owner == OPERATOR else LabelSource.REPORT
                        await run.submit(events)
                        if source.mark_done:
                            source.mark_done(batch[-1][0])
    return run
