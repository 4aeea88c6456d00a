"""Messages from a folder on any IMAP server: over TLS, read-only, resuming by UID."""

import contextlib
import hashlib
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from nbfilter.errors import NbfilterError
from nbfilter.mailboxes.formats import Stored
from nbfilter.store.embedded.server import make_state_folder

FAILURES = (IMAPClientError, OSError, ValueError)
_FETCHED_AT_ONCE = 20
# The answer to a search is one line, and imaplib refuses a line of over a megabyte.
_SEARCHED_AT_ONCE = 50_000


class Login(NamedTuple):
    password: str
    token: str
    """An OAuth2 access token, in place of the password."""
    ca_file: str | None


def search(client: IMAPClient, messages: int, *criteria: str) -> list[int]:
    """UIDs, in the selected folder of so many messages. From its end, so that a deletion meanwhile skips none."""
    found: set[int] = set()
    for last in range(messages, 0, -_SEARCHED_AT_ONCE):
        span = f"{max(last - _SEARCHED_AT_ONCE, 0) + 1}:{'*' if last == messages else last}"
        found.update(client.search([span, "UNDELETED", *criteria]))
    return sorted(found)


def fetch(client: IMAPClient, uids: Sequence[int], section: str = "") -> Iterator[Stored]:
    """Each is named by its UID."""
    for at in range(0, len(uids), _FETCHED_AT_ONCE):
        fetched = client.fetch(uids[at : at + _FETCHED_AT_ONCE], [f"BODY.PEEK[{section}]"])
        for uid, items in sorted(fetched.items()):
            data = items.get(f"BODY[{section}]".encode()) or b""
            yield Stored(str(uid), data, "" if data else "the server sent no content")


def get_login_name(url: str) -> str:
    """Return the user in `url`, or an empty string if `url` is invalid."""
    try:
        return unquote(urlsplit(url).username or "")
    except ValueError:
        return ""


class ImapFolder:
    def __init__(self, url: str, login: Login, state_dir: str, purpose: str) -> None:
        """`purpose` tells apart imports of one folder that each need all of it."""
        self._login = login
        try:
            self._url = urlsplit(url)
        except ValueError:
            self._url = urlsplit("")
        if self._url.password:
            raise NbfilterError("other users can see a password in a URL: use --imap-password-file")
        if not self._url.username or not self._url.hostname or not self._url.path[1:]:
            raise NbfilterError("write an IMAP folder as imaps://USER@HOST/FOLDER")
        if not login.password and not login.token:
            raise NbfilterError("give the IMAP password with --imap-password-file, or a token with --imap-token-file")
        self._place_file = Path(state_dir, "imap", hashlib.sha256(f"{purpose} {url}".encode()).hexdigest()[:32])
        self._validity = 0

    def messages(self, from_start: bool) -> Iterator[Stored]:
        try:
            with self._connect() as client:
                folder = client.select_folder(unquote(self._url.path[1:]), readonly=True)
                self._validity = folder[b"UIDVALIDITY"]
                done = 0 if from_start else self._last_done()
                # "N:*" always matches the last message, even when its UID is below N.
                uids = search(client, folder[b"EXISTS"], "UID", f"{done + 1}:*")
                yield from fetch(client, [uid for uid in uids if uid > done])
        except FAILURES as error:
            raise NbfilterError(f"IMAP server {self._url.hostname}: {error}") from None

    @contextlib.contextmanager
    def _connect(self) -> Iterator[IMAPClient]:
        url, tls = self._url, ssl.create_default_context(cafile=self._login.ca_file)
        with IMAPClient(url.hostname, url.port, ssl=url.scheme == "imaps", ssl_context=tls, timeout=60) as client:
            if url.scheme == "imap":
                client.starttls(tls)
            self._log_in(client, unquote(url.username or ""))
            yield client

    def _log_in(self, client: IMAPClient, user: str) -> None:
        password, token, _ = self._login
        if token and client.has_capability("AUTH=XOAUTH2"):
            client.oauth2_login(user, token)
        elif token:
            client.oauthbearer_login(user, token)
        elif (user + password).isascii():
            client.login(user, password)
        else:  # the LOGIN command takes only ASCII
            client.plain_login(user, password)

    def _last_done(self) -> int:
        validity, _, uid = (self._place_file.read_text() if self._place_file.exists() else "").partition(" ")
        return int(uid) if validity == str(self._validity) and uid.isdecimal() else 0

    def mark_done(self, name: str) -> None:
        """A lost mark only means that messages are read again and found known."""
        make_state_folder(self._place_file.parent)
        self._place_file.unlink(missing_ok=True)
        self._place_file.write_text(f"{self._validity} {name}")
