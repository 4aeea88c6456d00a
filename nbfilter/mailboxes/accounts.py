"""A user's mail folders, as a site import sees them, whether in files or behind Dovecot."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from nbfilter.mail.folders import Role
from nbfilter.mailboxes.formats import Stored

RoleOf = Callable[[Sequence[str]], Role]
"""From the levels of a folder's name to what it is for."""


class Folder(Protocol):
    name: str
    role: Role

    def list_messages(self) -> dict[str, bool]:
        """Return the key of each message that can carry a label, oldest first, with whether it is answered or flagged.

        Deleted messages are omitted, and so are unread ones in a folder of kept mail. A key stays the same for as
        long as its message stays in the folder.
        """

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, Stored]]:
        """Yield each key with its message, in any order, omitting those that have gone meanwhile."""


class Account(NamedTuple):
    user: str
    open: Callable[[], contextlib.AbstractContextManager[list[Folder]]]
    """Raises NbfilterError or OSError if the mail cannot be read."""


def must_be_read(role: Role) -> bool:
    """Nobody opens most of their Junk, but unread mail elsewhere may be spam that nobody has looked at."""
    return role in ("inbox", "archive", "kept")
