"""Removes all that is stored about a user."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from nbfilter.config.users import OPERATOR, Users
from nbfilter.errors import NbfilterError, StoreUnavailable
from nbfilter.feedback.spool import Spool
from nbfilter.moderation.journal_commands import erase_entries
from nbfilter.scanning.personal_verdicts import PersonalVerdicts
from nbfilter.store.embedded.recovery import kept_copies
from nbfilter.store.opening import Store
from nbfilter.store.records import by_reporter
from nbfilter.training.runner import TransactionRunner

_OWNERLESS_NOTE = (
    "Some mail that version 0.2.0 imported has no owner. "
    "If you have not run the site import since upgrading, run it while this user's mailbox exists, and erase again."
)


class ErasureResult(NamedTuple):
    entry_count: int
    scan_count: int
    notes: list[str]
    """What else was deleted, and what the operator must still do."""


async def erase_user(runner: TransactionRunner, user: str) -> ErasureResult:
    """Raises NbfilterError if any of it fails. It can be repeated."""
    store, users = runner.store, Users(runner.config.feedback)

    def is_user(name: str) -> bool:
        return user in (users.resolve(name), users.resolve_owner(name))

    Spool(runner.config.feedback.spool_dir).erase(is_user)
    PersonalVerdicts(runner.config.feedback).erase(is_user)
    entry_count = await erase_entries(runner, user, users.resolve)
    for table in (store.layers, store.correspondents, store.imported, store.outgoing_counts):
        await table.erase(user)
    scan_count = await store.scans.erase(
        lambda record: any(map(is_user, (record.author, record.envelope_sender, record.login, *record.users)))
    )
    await store.history.erase(time.time(), is_user)
    notes = await _erase_files(store, Path(runner.config.state_dir, "redis"))
    async for entry in store.model.walk(by_reporter(OPERATOR)):
        if entry.route == "site":
            notes.append(_OWNERLESS_NOTE)
            break
    login = user.partition("@")[0]
    if login != user and await store.model.reporters(f"{login}\0", 1):
        notes.append(f"The journal also has entries of the login {login}. If that is the same user, erase it too.")
    return ErasureResult(entry_count, scan_count, notes)


async def _erase_files(store: Store, private_directory: Path) -> list[str]:
    """Deleted data stays in Redis's append-only file until that is rewritten, and in every copy of it."""
    notes = []
    for copy in kept_copies(private_directory):
        shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
        notes.append(f"Deleted the recovery copy {copy}.")
    if not store.redis.is_private:
        return [
            *notes,
            "That Redis keeps deleted data in its files: run BGREWRITEAOF and BGSAVE on each of its servers.",
        ]
    try:
        await store.redis.rewrite_files()
    except StoreUnavailable as error:
        raise NbfilterError(f"the user's data is still in Redis's files: {error}. Fix that, and erase again") from None
    return notes
