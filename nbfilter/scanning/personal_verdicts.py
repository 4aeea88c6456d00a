"""Hands Dovecot the verdicts of users who share one copy of a message, where they differ from its headers.

A header would show them to the other recipients, so each is a file, `SCAN_ID/LOGIN`, that holds
`X-SPAM-STATUS|X-NBFILTER-VERDICT`. `deploy/dovecot/nbfilter-verdict` reads it at delivery. That runs as the user,
without supplementary groups, so the files are readable by all, in directories that only nbfilter can list.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from nbfilter.bayes.decision import Decision
from nbfilter.config.schema import Feedback
from nbfilter.config.users import Users, plain_address
from nbfilter.policy.headers import format_status, format_verdict

_TTL_SECONDS = 5 * 86400  # how long Postfix keeps mail in its queue
_MAX_FILE_NAME_BYTES = 255


class PersonalVerdicts:
    def __init__(self, settings: Feedback) -> None:
        self._directory, self._users = Path(f"{Path(settings.spool_dir)}-verdicts"), Users(settings)

    def publish(self, scan_id: str, decisions: Mapping[str, Decision]) -> bool:
        """Write `decisions`, by mailbox. Return False if the directory is missing, as it is without Dovecot."""
        if not self._directory.is_dir():
            return False
        (scan_directory := self._directory / scan_id).mkdir(exist_ok=True)
        scan_directory.chmod(0o711)
        for mailbox, decision in decisions.items():
            for login in self._get_logins(mailbox):
                (path := scan_directory / login).write_text(f"{format_status(decision)}|{format_verdict(decision)}")
                path.chmod(0o644)
        return True

    def _get_logins(self, mailbox: str) -> set[str]:
        """Return the names by which Dovecot may know the user of `mailbox`, as far as they can name a file."""
        user = self._users.resolve(mailbox)
        return {
            name
            for name in (user, plain_address(mailbox), user.partition("@")[0])
            if self._users.resolve(name) == user and name.isprintable() and name.strip(".") and "/" not in name
            if len(name.encode()) <= _MAX_FILE_NAME_BYTES
        }

    def delete_expired(self) -> None:
        for scan_directory in self._directory.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if scan_directory.stat().st_mtime < time.time() - _TTL_SECONDS:
                    shutil.rmtree(scan_directory)

    def erase(self, is_user: Callable[[str], bool]) -> None:
        for path in self._directory.glob("*/*"):
            if is_user(path.name):
                path.unlink(missing_ok=True)
