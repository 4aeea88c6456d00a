"""Each user's mail through `doveadm`, which reads every format of Dovecot's, encrypted ones too.

`doveadm exec imap` gives an IMAP session that is logged in already, so folders come with their special-use flags.
"""

import contextlib
import pwd
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

from imapclient import IMAPClient

from nbfilter.errors import NbfilterError
from nbfilter.mail.folders import SPECIAL_USES, Role
from nbfilter.mailboxes import imap
from nbfilter.mailboxes.accounts import Account, Folder, RoleOf, must_be_read
from nbfilter.mailboxes.formats import Stored
from nbfilter.mailservers.programs import find, output_of


class _PipedClient(IMAPClient):  # type: ignore[misc]
    def _set_read_timeout(self) -> None:
        """The library would set it on a socket, and there is none."""


def accounts_in_dovecot(settings_file: str | None, users: Sequence[str], role_of: RoleOf) -> list[Account]:
    options = ["-c", settings_file] if settings_file else []
    if not (doveadm := find("doveadm")):
        raise NbfilterError("doveadm is not installed")
    try:
        users = users or sorted(set(output_of(doveadm, *options, "user", "*").splitlines()) - _service_accounts())
    except NbfilterError as error:
        raise NbfilterError(f"Dovecot cannot list its users, so name them with --user. {error}") from None
    return [Account(user, partial(_open, [doveadm, *options, "exec", "imap", "-u", user], role_of)) for user in users]


def _service_accounts() -> set[str]:
    """Dovecot lists them with the system's users, and opening their mail would make folders for it."""
    return {user.pw_name for user in pwd.getpwall() if not 1000 <= user.pw_uid < 65534}


@contextlib.contextmanager
def _open(command: list[str], role_of: RoleOf) -> Iterator[list[Folder]]:
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        try:
            shell_command = f"exec {shlex.join(command)} 2>{shlex.quote(log.name)}"
            with _PipedClient(shell_command, ssl=False, stream=True) as client:
                yield list(_folders(client, role_of))
        except imap.FAILURES as error:
            complaints = [line for line in log.read().splitlines() if "Info:" not in line]
            raise NbfilterError(f"doveadm: {complaints[0] if complaints else error}") from None


def _folders(client: IMAPClient, role_of: RoleOf) -> Iterator[Folder]:
    spaces = client.namespace()
    others = tuple(prefix for prefix, _ in (*(spaces.other or ()), *(spaces.shared or ())) if prefix)
    for raw_flags, separator, name in client.list_folders():
        flags, name = [flag.decode().lower() for flag in raw_flags], str(name)
        if "\\noselect" not in flags and not name.startswith(others):
            by_name = role_of(name.split(separator.decode()) if separator else [name])
            yield _ImapFolder(
                client, name, next((SPECIAL_USES[each] for each in flags if each in SPECIAL_USES), by_name)
            )


class _ImapFolder:
    def __init__(self, client: IMAPClient, name: str, role: Role) -> None:
        self.name, self.role, self._client = name, role, client

    def list_messages(self) -> dict[str, bool]:
        folder = self._client.select_folder(self.name, readonly=True)
        unwanted = ("NonJunk", "$NotJunk") if self.role == "junk" else ("Junk", "$Junk")
        criteria = ["UNDRAFT", *(word for each in unwanted for word in ("UNKEYWORD", each))]
        uids = imap.search(self._client, folder[b"EXISTS"], *criteria, *(["SEEN"] if must_be_read(self.role) else []))
        marked_uids = set(imap.search(self._client, folder[b"EXISTS"], "OR", "ANSWERED", "FLAGGED"))
        return {f"{self.name} {folder[b'UIDVALIDITY']} {uid}": uid in marked_uids for uid in uids}

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, Stored]]:
        self._client.select_folder(self.name, readonly=True)
        by_uid = {int(key.rpartition(" ")[2]): key for key in keys}
        for stored in imap.fetch(self._client, list(by_uid), "HEADER" if self.role == "sent" else ""):
            yield by_uid[int(stored.name)], stored._replace(name=f"{self.name}:{stored.name}")
