"""Imports a whole site: a sample of each user's folders as that user's labels, and their correspondents."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from nbfilter.config.schema import Config
from nbfilter.config.users import OPERATOR, Users
from nbfilter.errors import BugReport, NbfilterError, StoreUnavailable
from nbfilter.mail.folders import Role
from nbfilter.mail.mime import parse
from nbfilter.mail.verdicts import is_flagged, is_tagged_by_us
from nbfilter.mailboxes.accounts import Account, Folder
from nbfilter.mailboxes.importing import ImportRun
from nbfilter.mailboxes.parallel import CHUNK_MESSAGES
from nbfilter.mailboxes.site_listing import FilterReadable, FolderListing, MailboxListing, iter_sent_messages
from nbfilter.moderation.events import LabelEvent
from nbfilter.policy.decisions import Policy
from nbfilter.policy.inputs import ScanResult
from nbfilter.sampling import fair_shares, sample_of
from nbfilter.scanning.scoring import Scorer
from nbfilter.store import records
from nbfilter.store.opening import Store
from nbfilter.store.records import LabelSource
from nbfilter.tokens import OPPOSITE, Label

# Imports may fill this share of the journal's budget. The rest is for users' reports.
_JOURNAL_SHARE, _ENTRY_BYTES = 0.4, 2800
_MIN_SAMPLE_SIZE = 250
"""For each class, in a run that finds that share used up."""
_MAX_UNREADABLE = 3
_FOLDER_SAMPLE_SIZES = (5, 25)
"""A folder is checked on the second only if the first has spam."""


@dataclass
class UserTally:
    """Its field names are keys of `learn --preview --json`."""

    user: str
    new: Counter[str] = field(default_factory=Counter)
    """Messages that no earlier run has seen: `spam`, `ham` and `sent`."""
    taken: Counter[str] = field(default_factory=Counter)
    own_verdicts: int = 0
    """Skipped, because only a filter's verdict put them where they are."""
    has_tagged_junk: bool = False
    lost: int = 0
    folders: dict[str, Role] = field(default_factory=dict)
    problem: str = ""
    skipped_folders: list[str] = field(default_factory=list)
    """Those with an unknown name in which most mail scores as spam."""


@dataclass
class _Mailbox:
    account: Account
    tally: UserTally
    new_roles: set[Role] = field(default_factory=set)
    """The roles of the folders that have new mail."""
    shares: dict[str, int] = field(default_factory=dict)
    """How many messages of each class are still to be taken."""


class SiteImport:
    """Lists the site to count what is new, and then takes each user's share of it, one kind of folder at a time."""

    def __init__(
        self,
        store: Store,
        config: Config,
        accounts: list[Account],
        from_start: bool,
        filter_readable: FilterReadable,
        report_bugs: Callable[[str, list[BugReport]], None],
    ) -> None:
        self._store, self._config, self._from_start, self._filter_readable = store, config, from_start, filter_readable
        self._report_bugs = report_bugs
        self._parser, self._policy, self._scorer = config.reader(), Policy(config), Scorer(store)
        resolve_owner = Users(config.feedback).resolve_owner
        self._mailboxes = [_Mailbox(account, UserTally(resolve_owner(account.user))) for account in accounts]
        self.tallies = [mailbox.tally for mailbox in self._mailboxes]
        self._is_limited = False

    async def survey(self, limit: int | None, advance: Callable[[int], None]) -> int:
        """Share `limit` messages of each class among the users. Return how many messages will be read, at most."""

        async def count_new_mail(mailbox: _Mailbox, listing: MailboxListing) -> None:
            mailbox.tally.folders = {folder.name: folder.role for folder in listing.folders}
            mailbox.tally.new.update(dict.fromkeys(("spam", "ham", "sent"), 0))
            for folder_listing in listing.get_listings():
                mailbox.tally.new[folder_listing.use] += len(folder_listing.new_keys)
                mailbox.new_roles.update([folder_listing.folder.role] if folder_listing.new_keys else [])

        state = await self._store.model.state()
        self._from_start |= not (state.totals.spam or state.totals.ham)
        for mailbox in self._mailboxes:
            await self._visit_mailbox(mailbox, count_new_mail)
            advance(1)
        free_bytes = self._config.storage.journal_megabytes * 1e6 * _JOURNAL_SHARE - state.journal_bytes
        self._is_limited = limit is not None
        limit = limit or max(int(free_bytes / _ENTRY_BYTES / 2), _MIN_SAMPLE_SIZE)
        for label in OPPOSITE:
            shares = fair_shares([tally.new[label] for tally in self.tallies], limit)
            for mailbox, share in zip(self._mailboxes, shares, strict=True):
                mailbox.shares[label] = share
        return sum(sum(mailbox.shares.values()) for mailbox in self._mailboxes)

    async def import_mail(self, run: ImportRun | None, advance: Callable[[int], None]) -> None:
        """With no `run`, only read the mail and fill in the tallies.

        Kept mail comes before Junk, so that a Junk folder meets the labels of those who keep the same mail. But only
        a trained model can check a folder with an unknown name, so an untrained one takes those last.
        """
        phases: list[tuple[Role, ...]] = [("inbox", "archive", "kept", "sent"), ("junk",)]
        if run:
            await self._assign_owners(run)
            phases = [("inbox", "archive", "sent"), ("junk",), ("kept",)] if run.is_bootstrap else phases
        for roles in phases:
            mailboxes = [mailbox for mailbox in self._mailboxes if not mailbox.new_roles.isdisjoint(roles)]
            if run and mailboxes and roles == ("kept",):
                await run.settle()
            for mailbox in mailboxes:
                await self._visit_mailbox(mailbox, partial(self._import_folders, roles, run, advance))

    async def _visit_mailbox(
        self, mailbox: _Mailbox, work: Callable[[_Mailbox, MailboxListing], Awaitable[None]]
    ) -> None:
        """A failure is recorded in the tally, so that one user's unreadable mail does not stop the others'."""
        if mailbox.tally.problem:
            return
        marks = await self._store.imported.marks(mailbox.tally.user)
        try:
            with mailbox.account.open() as folders:
                await work(mailbox, MailboxListing(folders, marks, self._from_start))
        except StoreUnavailable:
            raise
        except (NbfilterError, OSError) as error:
            mailbox.tally.problem = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)

    async def _import_folders(
        self,
        roles: tuple[Role, ...],
        run: ImportRun | None,
        advance: Callable[[int], None],
        mailbox: _Mailbox,
        listing: MailboxListing,
    ) -> None:
        tally, label = mailbox.tally, "spam" if "junk" in roles else "ham"
        # The folders of a later phase keep their part of the user's share.
        sharing = [
            other for other in listing.get_listings() if other.use == label and other.folder.role in mailbox.new_roles
        ]
        shares = fair_shares([len(other.new_keys) for other in sharing], mailbox.shares[label] - tally.taken[label])
        for folder_listing, share in zip(sharing, shares, strict=True):
            if folder_listing.folder.role not in roles:
                continue
            if folder_listing.folder.role == "kept" and share and await self._is_mostly_spam(folder_listing):
                tally.skipped_folders.append(folder_listing.folder.name)
                continue
            events = self._iter_events(tally, listing, folder_listing, share, bool(run and not run.is_bootstrap))
            while batch := list(islice(events, CHUNK_MESSAGES)):
                results = await run.submit([event for _, event in batch]) if run else []
                for (key, event), result in zip(batch, results, strict=False):
                    if event.source is LabelSource.OPENED and result.outcome == "ignored":
                        folder_listing.mark_unconfirmed(key)
                advance(len(batch))
            folder_listing.mark_all_seen()
        mailbox.new_roles -= set(roles)
        sent_listings = listing.get_listings(["sent"] if "sent" in roles else [])
        sent = list(iter_sent_messages(sent_listings, self._filter_readable))
        tally.taken["sent"] += len(sent)
        for folder_listing in sent_listings:
            folder_listing.mark_all_seen()
        if run:
            await self._store.correspondents.add(tally.user, sent)
        if run and not self._is_limited and (tally.taken.total() or not tally.lost):
            await self._store.imported.replace(tally.user, listing.get_marks())

    def _iter_events(
        self, tally: UserTally, listing: MailboxListing, folder_listing: FolderListing, share: int, is_scored: bool
    ) -> Iterator[tuple[str, LabelEvent]]:
        """Yield up to `share` new messages with their keys, skipping those that only a filter's verdict labels."""
        label: Label = "spam" if folder_listing.use == "spam" else "ham"
        for key, stored in folder_listing.iter_sample(share):
            if stored.is_lost:
                tally.lost += 1
                if tally.lost > _MAX_UNREADABLE and not tally.taken.total():  # such as encrypted mail
                    raise NbfilterError(f"{stored.name}: {stored.problem}")
            if not list(self._filter_readable([stored])):
                continue
            headers = parse(stored.data)
            if is_tagged := is_flagged(headers):
                tally.has_tagged_junk |= label == "spam" or listing.has_tagged_junk
            # Tagged mail outside Junk was rescued, but only if this user's tagged mail is filed into Junk.
            if is_tagged_by_us(headers) if label == "spam" else is_tagged and not tally.has_tagged_junk:
                tally.own_verdicts += 1
                continue
            tally.taken[label] += 1
            source = LabelSource.FOLDER if is_tagged or folder_listing.is_confirmed(key) else LabelSource.OPENED
            message = self._parser.read(stored.data, with_passages=is_scored)
            self._report_bugs(stored.name, message.bugs)
            yield (
                key,
                LabelEvent(
                    message, label, time.time(), tally.user, source, "site", tally.taken[label], respects_undo=True
                ),
            )
            if not (share := share - 1):
                return

    async def _is_mostly_spam(self, listing: FolderListing) -> bool:
        for size in _FOLDER_SAMPLE_SIZES:
            sample = listing.folder.read(sample_of(list(listing.messages), size))
            messages = [self._parser.read(stored.data) for _, stored in sample if not stored.problem]
            assessments = await self._scorer.assess_all([(message, []) for message in messages])
            verdicts = [self._policy.decide(ScanResult(assessment), [], False).verdict for assessment in assessments]
            if "spam" not in verdicts:
                return False
        return 2 * verdicts.count("spam") > len(verdicts)

    async def _assign_owners(self, run: ImportRun) -> None:
        """Find the mailbox of each entry that format 2 imported in the operator's name. Each is searched only once."""

        async def search_mailbox(mailbox: _Mailbox, listing: MailboxListing) -> None:
            digests = (digest for folder in listing.folders for digest in self._iter_digests(folder))
            await run.assign_owner(
                mailbox.tally.user, [ownerless.pop(digest) for digest in digests if digest in ownerless]
            )

        imported = self._store.imported
        mailboxes = [mailbox for mailbox in self._mailboxes if not await imported.was_searched(mailbox.tally.user)]
        ownerless = {
            entry.identity: entry.id
            for key in ([records.by_reporter(OPERATOR), records.FOLDED] if mailboxes else [])
            async for entry in self._store.model.walk(key)
            if entry.route == "site" and entry.is_owned_by(OPERATOR)
        }
        for mailbox in mailboxes:
            if ownerless:
                await self._visit_mailbox(mailbox, search_mailbox)
            if not mailbox.tally.problem:
                await imported.mark_searched(mailbox.tally.user)

    def _iter_digests(self, folder: Folder) -> Iterator[str]:
        if folder.role not in ("sent", "drafts"):
            for _, stored in folder.read(list(folder.list_messages())):
                yield from () if stored.problem else self._parser.compute_digests(stored.data)
