"""Which of a user's messages a site import has not seen yet, and samples of those."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from email.utils import getaddresses
from functools import cached_property

from nbfilter.config.users import plain_address
from nbfilter.mail.addresses import message_ids
from nbfilter.mail.automatic import is_automatic
from nbfilter.mail.folders import Role
from nbfilter.mail.mime import parse
from nbfilter.mail.verdicts import is_flagged
from nbfilter.mailboxes.accounts import Folder
from nbfilter.mailboxes.formats import Stored
from nbfilter.sampling import fair_shares, sample_of
from nbfilter.store.imported import mark_of

FilterReadable = Callable[[Iterable[Stored]], Iterator[Stored]]
"""Passes messages on, and reports the files that are not messages."""

_USES: dict[Role, str] = {"junk": "spam", "inbox": "ham", "archive": "ham", "kept": "ham", "sent": "sent"}
_MAX_SENT_MESSAGES, _JUNK_SAMPLE_SIZE = 500, 50


@dataclass
class FolderListing:
    folder: Folder
    use: str
    """`spam`, `ham` or `sent`."""
    messages: dict[str, bool]
    """For each key, whether the message is answered or flagged."""
    new_keys: list[str] = field(default_factory=list)
    marks: dict[str, bytes] = field(default_factory=dict)
    """For each key that has been seen, the mark to store."""

    def is_confirmed(self, key: str) -> bool:
        """Return whether more than opening the message speaks for its label."""
        return self.folder.role != "inbox" or self.messages[key]

    def mark_unconfirmed(self, key: str) -> None:
        """Make the message count as seen only until it is answered, flagged or filed."""
        self.marks[key] = mark_of(f"opened {key}")

    def mark_all_seen(self) -> None:
        self.marks = {key: mark_of(f"{self.use} {key}") for key in self.new_keys} | self.marks

    def iter_sample(self, size: int) -> Iterator[tuple[str, Stored]]:
        """Yield `size` new messages spread over the folder, and then ever larger samples of the rest."""
        remaining = self.new_keys
        while size and remaining:
            keys = sample_of(remaining, size)
            yield from self.folder.read(keys)
            drawn, size = set(keys), 2 * size
            remaining = [key for key in remaining if key not in drawn]


class MailboxListing:
    def __init__(self, folders: list[Folder], stored_marks: set[bytes], from_start: bool) -> None:
        self.folders = folders
        self._listings = [
            FolderListing(folder, _USES[folder.role], folder.list_messages())
            for folder in folders
            if folder.role in _USES
        ]
        for listing in self._listings:
            for key in listing.messages:
                mark = mark_of(f"{listing.use} {key}")
                if mark not in stored_marks and not listing.is_confirmed(key):
                    mark = mark_of(f"opened {key}")
                if mark in stored_marks:
                    listing.marks[key] = mark
                if from_start or mark not in stored_marks:
                    listing.new_keys.append(key)

    def get_listings(self, roles: Collection[Role] = _USES) -> list[FolderListing]:
        return [listing for listing in self._listings if listing.folder.role in roles]

    def get_marks(self) -> set[bytes]:
        return {mark for listing in self._listings for mark in listing.marks.values()}

    @cached_property
    def has_tagged_junk(self) -> bool:
        for listing in self.get_listings(["junk"]):
            sample = listing.folder.read(sample_of(list(listing.messages), _JUNK_SAMPLE_SIZE))
            if any(is_flagged(parse(stored.data)) for _, stored in sample):
                return True
        return False


def iter_sent_messages(
    listings: list[FolderListing], filter_readable: FilterReadable
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the recipients and the Message-ID of each of the newest messages that the user wrote."""
    sizes = fair_shares([len(listing.new_keys) for listing in listings], _MAX_SENT_MESSAGES)
    for listing, size in zip(listings, sizes, strict=True):
        for stored in filter_readable(
            stored for _, stored in listing.folder.read(listing.new_keys[-size:] if size else [])
        ):
            message = parse(stored.data)
            values = [
                message.headers.get(name, b"")[:10_000].decode(errors="replace") for name in (b"to", b"cc", b"bcc")
            ]
            recipients = [
                plain_address(address) for _, address in getaddresses(list(filter(None, values))) if "@" in address
            ]
            if recipients and not is_automatic(message):
                yield recipients, message_ids(message.header(b"message-id"))[:1]
